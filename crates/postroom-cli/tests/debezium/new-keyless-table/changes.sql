CREATE TABLE audit_line (s text);
SELECT pg_sleep(3);
INSERT INTO audit_line VALUES ('x');
