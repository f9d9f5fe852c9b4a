// Trades the token, or a link's one-time code, for a cookie.
const problem = document.querySelector("#problem");

async function signIn(proof) {
  try {
    const response = await fetch("sign-in", {
      method: "POST",
      headers: { "X-Requested-With": "luajobs" },
      body: new URLSearchParams(proof),
    });
    if (response.ok) location.reload();
    else problem.textContent = `Not signed in: ${(await response.json()).error}.`;
  } catch {
    problem.textContent = "The engine does not answer.";
  }
}

// The code is in the fragment, which no proxy logs and no link preview sends.
function useCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", "#/");
  signIn({ code });
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  signIn({ token: event.target.token.value.trim() });
};
addEventListener("hashchange", useCode);
useCode();
