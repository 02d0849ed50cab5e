INSERT INTO moved VALUES (1, 'bolt', NULL, 1.50), (2, NULL, 2, NULL);
INSERT INTO nested VALUES (1, NULL);
INSERT INTO changed VALUES (1, 'bolt', NULL, NULL);
UPDATE changed SET name = 'nut', qty = 2;
DELETE FROM changed;
