BEGIN TRANSACTION;
CREATE TABLE artifacts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        name TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (run, name));
INSERT INTO "artifacts" VALUES(1,1,'thing',CAST('{"name":"thing","files":[{"path":"file","mode":420,"size":5,"sha256":"9ccbd3f1b19a1cdfd8d7c6ae48e9e822e2345f5be1a6187b19e41486c6941004"}],"sha256":"104ed90b9ea3d0c81478d8fdb420463e704599d8e7ce582c7bab9225ed5666f5","expires":4102444800.0,"attempt":1}' AS BLOB));
CREATE TABLE attempts (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, number INTEGER NOT NULL, owner TEXT NOT NULL,
        cancel_requested INTEGER NOT NULL DEFAULT 0, record TEXT NOT NULL, PRIMARY KEY (run, number));
INSERT INTO "attempts" VALUES(1,1,'c42a171aff67a14e',0,CAST('{"id":1,"attempt":1,"title":"A change","workflow":".github/workflows/ci.yml","event":"push","ref":"refs/heads/main","sha":"HEAD_SHA","started":1798370466.6783113,"conclusion":"failure","seconds":0.20962047576904297,"reason":"","jobs":[],"artifacts":[],"annotations":[],"repository":"local/r","graph":{"make":[],"use":["make"]},"source":{"commit":"HEAD_SHA","ref":"refs/heads/main","ref_commit":"HEAD_SHA","tree":"","workflow":"d3cb243a0092"}}' AS BLOB));
CREATE TABLE jobs (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, attempt INTEGER NOT NULL, key TEXT NOT NULL,
        record TEXT NOT NULL, UNIQUE (run, attempt, key));
INSERT INTO "jobs" VALUES(1,1,'make#0',CAST('{"key":"make#0","id":"make","name":"make","matrix":{},"conclusion":"success","callers":[],"outputs":{"word":"hello"},"started":1798370466.7304595,"seconds":0.10790251100002024,"reason":"","steps":[{"name":"Run echo word=hello >> \"$GITHUB_OUTPUT\"; echo made > file; echo ''# Made'' >> \"$GITHUB_STEP_SUMMARY\"","conclusion":"success","seconds":0.018291094000005614},{"name":"Run actions/upload-artifact@v4","conclusion":"success","seconds":0.006830095999930563}],"summary":"# Made\n","annotations":[{"level":"warning","job":"make","message":"Careful","title":"","file":"a.cu","line":3}],"log":"logs/1/1/1.log","continue_on_error":false,"waits_on":[],"planned_artifacts":[],"needs":[],"queued":1798370466.7304192,"runner":"linux","node":"","gpus":0,"saved_seconds":0,"tests":{"passed":1,"failed":0,"skipped":0,"failures":{}},"audits":[]}' AS BLOB));
INSERT INTO "jobs" VALUES(1,1,'use#0{"n": 1}',CAST('{"key":"use#0{\"n\": 1}","id":"use","name":"use (1)","matrix":{"n":1},"conclusion":"failure","callers":[],"outputs":{},"started":1798370466.8403356,"seconds":0.043950543000164544,"reason":"","steps":[{"name":"Run actions/download-artifact@v4","conclusion":"success","seconds":0.0018411149999337795},{"name":"Run echo \"${{ needs.make.outputs.word }} $(cat file)\"; [ \"$GITHUB_RUN_ATTEMPT\" = 2 ]","conclusion":"failure","seconds":0.021414424999875337}],"summary":"","annotations":[{"level":"error","job":"use (1)","message":"Process completed with exit code 1.","title":"","file":"","line":null}],"log":"logs/1/1/2.log","continue_on_error":false,"waits_on":[],"planned_artifacts":[],"needs":["make"],"queued":1798370466.8402953,"runner":"linux","node":"","gpus":0,"saved_seconds":0,"tests":null,"audits":[]}' AS BLOB));
CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, repository TEXT NOT NULL, request TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'local/r',CAST('{"folder":"REPOSITORY","workflow":".github/workflows/ci.yml","event":"push","ref":"refs/heads/main","repository":"local/r"}' AS BLOB));
CREATE TABLE tickets (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, owner TEXT NOT NULL, cancellation TEXT NOT NULL);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
INSERT INTO "sqlite_sequence" VALUES('artifacts',1);
COMMIT;
PRAGMA user_version = 2;
