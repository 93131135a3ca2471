// Loads the lines of a text into a database, and indexes, joins and groups
// them.

#include "driver.h"
#include "sqlite3.h"

static sqlite3 *database;

// The package's SQLite calls this to load its extensions.
int sqlite3_sqlean_init() { return SQLITE_OK; }

static long long ask(const char *query) {
  sqlite3_stmt *statement;
  CHECK(!sqlite3_prepare_v2(database, query, -1, &statement, NULL));
  int status = sqlite3_step(statement);
  CHECK(status == SQLITE_ROW || status == SQLITE_DONE);
  long long answer = sqlite3_column_int64(statement, 0);
  sqlite3_finalize(statement);
  printf("%lld\n", answer);
  return answer;
}

int main(int argc, char **argv) {
  Input text = read_input(argc, argv);
  CHECK(!sqlite3_open(":memory:", &database));
  ask("CREATE TABLE lines (number INTEGER PRIMARY KEY, line TEXT, size INT)");
  ask("BEGIN");
  sqlite3_stmt *insert;
  CHECK(!sqlite3_prepare_v2(database,
                            "INSERT INTO lines VALUES (NULL, trim(?), ?)", -1,
                            &insert, NULL));
  long long lines = 0, bytes = 0;
  for (char *line = strtok((char *)text.bytes, "\n"); line;
       line = strtok(NULL, "\n")) {
    sqlite3_bind_text(insert, 1, line, -1, SQLITE_STATIC);
    sqlite3_bind_int(insert, 2, strlen(line));
    CHECK(sqlite3_step(insert) == SQLITE_DONE && !sqlite3_reset(insert));
    lines += 1, bytes += strlen(line);
  }
  ask("COMMIT");
  ask("CREATE INDEX by_line ON lines (line)");
  CHECK(ask("SELECT sum(size) FROM lines") == bytes);
  CHECK(ask("SELECT sum(n) FROM (SELECT count(*) AS n FROM lines "
            "GROUP BY substr(line, 1, 6) ORDER BY n)") == lines);
  CHECK(ask("SELECT count(*) FROM lines AS a WHERE EXISTS "
            "(SELECT 1 FROM lines WHERE line = a.line)") == lines);
  ask("SELECT count(*) FROM lines AS a JOIN lines AS b "
      "ON b.number = a.number + 1 WHERE a.line LIKE '%if%' AND b.size > 20");
  ask("UPDATE lines SET line = upper(line) WHERE number % 3 = 0");
  ask("DELETE FROM lines WHERE number % 2");
  CHECK(ask("SELECT count(*) FROM lines") == lines / 2);
}
