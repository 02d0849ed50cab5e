UPDATE doc SET n = 2;
