#include "core/error_group.h"

#include <assert.h>

#include "base/text.h"

/* What matches this is passed over, and no later alternative can match inside it. */
#define KEEP(pattern) "(?:" pattern ")(*SKIP)(*FAIL)|"
/* What may stand between a word and the value that it introduces. */
#define THEN "[\\s:=(\"']{1,3}"
#define QUOTED "(?:\"[^\"\\s][^\"=]*\"|'[^'\\s][^'=]*')(?!\\w)"

/* clang-format off */
/* Each alternative matches a part that differs between items which died of one cause. Those that
 * are kept come first, since they would match the later ones too. */
static const char varying_parts[] =
    /* A line of a script. */
    KEEP("[^\\s:]*\\.lua:\\d+")
    /* A status of HTTP or SMTP, known by the word before it, the phrase after it, or its place. */
    KEEP("\\b(?i:HTTP(?:/[\\d.]+)?|SMTP|answer(?:ed|s)?|return(?:ed|s)|respon(?:ded|se)|repl(?:ied|y)"
         "|got|gave|said|says|received|error|failed|with)" THEN "[1-5]\\d\\d\\b(?![.,]\\d| ?(?:m?s|bytes)\\b)")
    KEEP("\\b[45]\\d\\d(?:[ -][45]\\.\\d+\\.\\d+|(?= (?:Bad|Unauthorized|Payment|Forbidden|Not|Method"
         "|Request|Conflict|Gone|Unprocessable|Too|Internal|Service|Gateway)\\b))")
    KEEP("(?:^|(?<=: ))[45]\\d\\d(?=$|:| from\\b)")
    /* Any other code of an error. */
    KEEP("(?<![[:alnum:]])(?i:status|(?:(?:error|exit|status)[ _]?|with )code|errno|exit|signal|SQLSTATE)"
         THEN "\\d[[:alnum:]]{0,4}\\b")
    /* A name from the program or its tables, and a name or a word in JSON. */
    KEEP("\\b(?:field|global|local|method|upvalue|module|function|option|column|table|relation"
         "|constraint|to) " QUOTED)
    KEEP("\"[A-Za-z_]+\"(?=:)|(?<=\":|\": )\"[A-Za-z_ ]+\"")
    /* The path of a URL, whose host stays, and that of a file. */
    "://[^\\s/]+/\\K[^\\s\"')]*[^\\s\"'):,]|"
    "(?<![^\\s(=])/[^\\s/]+/[^\\s\"'):,]+|"
    /* An e-mail address, a UUID, and an id such as cus_NffrFeUfNVHib. */
    "(?<![\\w.+%-])[\\w.+%'-]*\\w@[\\w-]+(?:\\.[\\w-]+)*|"
    "\\b[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\\b|"
    "\\b[a-z]{2,5}_(?=[a-z]*[A-Z])[A-Za-z]{10,}\\b|"
    /* A value in quotes, or as PostgreSQL gives a key's. */
    "(?<![^\\s(=])" QUOTED "|(?<=\\)=\\()[^)]+|"
    /* The names in a date, and any word with a digit, with the rest of its number. */
    "\\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?=,? (?:\\d|[A-Z][a-z]{2} +\\d))|"
    "\\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*(?= +\\d)|"
    "(?<![[:alnum:]])[[:alpha:]]*\\d[[:alnum:]]*(?:[.,:-]\\d[[:alnum:]]*)*";
/* clang-format on */

/* Compiling takes far longer than matching, so the process does it once. */
static const GRegex *get_pattern(void) {
  static GRegex *pattern;
  if (g_once_init_enter(&pattern)) {
    GRegex *compiled = g_regex_new(varying_parts, G_REGEX_OPTIMIZE, 0, NULL);
    assert(compiled != NULL);
    g_once_init_leave(&pattern, compiled);
  }
  return pattern;
}

void error_group_of(struct bytes message, char group[ERROR_GROUP_SIZE]) {
  char line[2 * ERROR_GROUP_SIZE];
  text_copy(line, sizeof line, message);
  line[strcspn(line, "\r\n")] = '\0';
  g_autofree char *shared = g_regex_replace_literal(get_pattern(), line, -1, 0, "#", 0, NULL);
  const char *name = shared != NULL ? shared : line;
  text_copy(group, ERROR_GROUP_SIZE, bytes_of(name[0] != '\0' ? name : "(no message)"));
}
