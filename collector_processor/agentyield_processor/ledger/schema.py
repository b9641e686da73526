"""The ledger's tables, in the SQL that SQLite and PostgreSQL share. Times are Unix nanoseconds."""

FORMAT_VERSION = 2
"""Raise it, and add a tested entry to UPGRADES, with any change to these tables or to a stored record."""

LARGE_TRACE = 1000
"""Steps. It stands in the index `large_traces` too."""

_CREDITED = """CREATE TABLE credited (
    touched BIGINT, trace {blob}, results {blob} NOT NULL, PRIMARY KEY (touched, trace))"""
"""Keyed by its trace's time first, so that an import fills it in order."""

UPGRADES = {1: _CREDITED}
"""By format: the statements that make it the next."""

# {blob}, {text} (compared bytewise), {serial} and {clustered} are filled in for each database.
LEDGER = (
    """
CREATE TABLE meta (name {text} PRIMARY KEY, value {text} NOT NULL);
CREATE TABLE health (name {text} PRIMARY KEY, total BIGINT NOT NULL);
CREATE TABLE scenarios (seq {serial}, name {text} NOT NULL UNIQUE);

CREATE TABLE traces (
    id {blob} PRIMARY KEY, relevant INTEGER NOT NULL, touched BIGINT NOT NULL, size INTEGER NOT NULL,
    tasks {blob} NOT NULL, steps {blob} NOT NULL);
CREATE INDEX traces_by_age ON traces (relevant, touched);
CREATE INDEX large_traces ON traces (id) WHERE size >= 1000;
CREATE TABLE parked (trace {blob} NOT NULL, due BIGINT NOT NULL, size INTEGER NOT NULL, steps {blob} NOT NULL);
CREATE INDEX parked_by_trace ON parked (trace);
CREATE TABLE pending (trace {blob} NOT NULL, scenario {text} NOT NULL, start BIGINT NOT NULL, heard BIGINT NOT NULL);
CREATE INDEX pending_by_trace ON pending (trace);
CREATE INDEX pending_by_silence ON pending (heard);

CREATE TABLE tasks (
    scenario {text}, start BIGINT, trace {blob}, task {text}, good INTEGER, latency BIGINT, cause {text} NOT NULL,
    PRIMARY KEY (scenario, start, trace, task)) {clustered};
CREATE INDEX tasks_by_cause ON tasks (scenario, cause, start) WHERE cause <> '';
CREATE TABLE tallies (
    level INTEGER, slot BIGINT, scenario {text}, counts {blob} NOT NULL, detail {blob} NOT NULL,
    PRIMARY KEY (level, slot, scenario));
CREATE TABLE units (
    id {text} PRIMARY KEY, agent INTEGER NOT NULL, holdout INTEGER NOT NULL, value {text} NOT NULL) {clustered};

CREATE TABLE calls (
    seq {serial}, minute BIGINT NOT NULL, provider {text} NOT NULL, scopes {text} NOT NULL,
    first_end BIGINT NOT NULL, last_end BIGINT NOT NULL, touched BIGINT NOT NULL, copies {blob} NOT NULL);
CREATE INDEX calls_by_minute ON calls (minute);
CREATE TABLE twins (trace {blob}, span {blob}, ended BIGINT NOT NULL, step {blob}, PRIMARY KEY (trace, span));
CREATE INDEX twins_by_end ON twins (ended);

CREATE TABLE refs (
    ref {text}, start BIGINT, trace {blob}, task {text}, PRIMARY KEY (ref, start, trace, task)) {clustered};
CREATE TABLE feedback (
    id {text} PRIMARY KEY, target {text}, latest BIGINT NOT NULL, body {blob} NOT NULL,
    status {text} NOT NULL, trace {blob}, task {text});
CREATE INDEX feedback_by_target ON feedback (target, latest) WHERE target IS NOT NULL;
"""
    + _CREDITED
)

INBOX = "CREATE TABLE inbox (seq {serial}, received BIGINT NOT NULL, batch {blob} NOT NULL)"
