INSERT INTO signals VALUES ('1', 'execute-snapshot', '{"data-collections": ["public.item"], "additional-conditions": [{"data-collection": "public.item", "filter": "id > 1"}]}');
SELECT pg_sleep(2);
INSERT INTO signals VALUES ('2', 'execute-snapshot', '{"data-collections": ["public.t.*"], "type": "incremental"}');
SELECT pg_sleep(2);
