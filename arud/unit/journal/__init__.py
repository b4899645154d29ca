"""The unit's SQLite journal of spans, peaks and outbound messages. All of its SQL is here.

writer           buffers records, and decides when to commit them and build messages
store            thread-safe access to the databases, with error handling
database_set     opening, quarantine, freeing disk space and the in-memory fallback
database         one SQLite file: connection, transactions, metadata and journal ids
schema           tables and migrations
rows             the row types; `serializer` converts them to and from column values
repository       queries on spans, peaks and settings
clip_repository  queries on the clips of calls
messages         queries on stored messages; eviction and loss counts
message_builder  turns records into numbered, immutable messages
recovery         rebuilds a corrupt database, from the rows that `sqlite_pages` finds
reader, export   read-only access to a state directory, for `arud export` and the hub
"""
