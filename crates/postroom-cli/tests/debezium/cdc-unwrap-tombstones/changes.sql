INSERT INTO item VALUES (1, 'bolt');
UPDATE item SET id = 2;
DELETE FROM item;
