// An application's endpoint, which checks each request with the Standard Webhooks library and
// answers with what it got. It takes the library's folder and the secret, and prints its port.
const http = require("node:http");
const { Webhook } = require(process.argv[2]);

const webhook = new Webhook(process.argv[3]);

const server = http.createServer(async (request, response) => {
  if (request.url === "/hang") return;
  if (request.url === "/moved") return response.writeHead(303, { Location: "/sign-in" }).end();
  if (request.url === "/sign-in") return response.end();
  const pieces = [];
  for await (const piece of request) pieces.push(piece);
  try {
    const { data } = webhook.verify(Buffer.concat(pieces), request.headers);
    response.end(JSON.stringify({ data, tenant: request.headers["x-tenant"] }));
  } catch (error) {
    response.writeHead(401).end(error.message);
  }
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
