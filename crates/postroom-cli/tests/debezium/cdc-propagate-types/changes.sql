INSERT INTO wide (id) VALUES (2);
INSERT INTO narrow VALUES (2, 'a', 'b', 'c');
