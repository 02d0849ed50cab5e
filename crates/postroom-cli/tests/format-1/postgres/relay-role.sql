-- Let the relay read and settle them.
GRANT SELECT, UPDATE (published_at), DELETE ON "outbox" TO "{{role}}";
GRANT SELECT ON "postroom_formats" TO "{{role}}";
GRANT SELECT, INSERT, UPDATE, DELETE ON "postroom_routes" TO "{{role}}";
GRANT SELECT, INSERT, UPDATE, DELETE ON "postroom_leases" TO "{{role}}";
GRANT SELECT, INSERT, UPDATE, DELETE ON "postroom_relays" TO "{{role}}";
GRANT SELECT, INSERT, UPDATE, DELETE ON "postroom_parked" TO "{{role}}";
GRANT SELECT, INSERT, UPDATE, DELETE ON "postroom_dropped" TO "{{role}}";

-- Let the relay read the WAL, which only --mode tail needs.
ALTER ROLE "{{role}}" REPLICATION;
