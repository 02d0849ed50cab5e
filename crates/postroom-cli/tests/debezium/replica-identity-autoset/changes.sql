UPDATE whole SET name = 'b';
DELETE FROM whole;
UPDATE keyless SET name = 'b';
DELETE FROM keyless;
UPDATE indexed SET name = 'b';
DELETE FROM indexed;
UPDATE plain SET name = 'b';
DELETE FROM plain;
