import jakarta.persistence.Entity;
import jakarta.persistence.Id;
import jakarta.persistence.Table;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.hibernate.SessionFactory;
import org.hibernate.cfg.Configuration;

/** Two writers race to change each order, and save its event. Takes a JDBC URL and a count. */
public final class HibernateWriters {
    @Entity
    @Table(name = "orders")
    static class Order {
        @Id int id;
        String state;
    }

    @Entity
    @Table(name = "outbox")
    static class Event {
        @Id UUID id = UUID.randomUUID();
        String aggregate_type = "order";
        String aggregate_id;
        String event_type;
    }

    private HibernateWriters() {}

    public static void main(String[] arguments) throws Exception {
        Configuration configuration =
                new Configuration()
                        .addAnnotatedClass(Order.class)
                        .addAnnotatedClass(Event.class)
                        .setProperty("hibernate.connection.url", arguments[0]);
        int orders = Integer.parseInt(arguments[1]);
        CyclicBarrier start = new CyclicBarrier(2);
        ExecutorService threads = Executors.newFixedThreadPool(2);
        try (SessionFactory sessions = configuration.buildSessionFactory()) {
            List<Callable<Void>> writers =
                    List.of(
                            () -> write(sessions, start, orders, "paid"),
                            () -> write(sessions, start, orders, "cancelled"));
            for (Future<Void> writer : threads.invokeAll(writers)) {
                writer.get();
            }
        } finally {
            threads.shutdown();
        }
    }

    private static Void write(SessionFactory sessions, CyclicBarrier start, int orders, String state)
            throws Exception {
        for (int number = 1; number <= orders; number++) {
            int id = number;
            start.await(60, TimeUnit.SECONDS);
            sessions.inTransaction(
                    session -> {
                        session.find(Order.class, id).state = state;
                        Event event = new Event();
                        event.aggregate_id = Integer.toString(id);
                        event.event_type = state;
                        session.persist(event);
                    });
        }
        return null;
    }
}
