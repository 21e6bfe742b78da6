import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Objects;

/**
 * Repairs a table through JDBC, prints what changed, and counts its rows.
 *
 * <pre>
 * java --add-opens=java.base/java.nio=ALL-UNNAMED -cp flight-sql-jdbc-driver-18.3.0.jar examples/Repair.java \
 *     'jdbc:arrow-flight-sql://127.0.0.1:50051?useEncryption=false' db.table
 * </pre>
 */
public class Repair {
    public static void main(String[] args) throws SQLException {
        if (args.length != 2) {
            System.err.println("usage: Repair JDBC_URL TABLE");
            System.exit(2);
        }
        String url = args[0], table = args[1];
        String user = System.getenv("LAKEMEND_USER"), password = System.getenv("LAKEMEND_PASSWORD");
        try (Connection connection = DriverManager.getConnection(url, user, password);
                Statement statement = connection.createStatement()) {
            try (ResultSet rows = statement.executeQuery("MSCK REPAIR TABLE " + table + " SYNC PARTITIONS")) {
                while (rows.next()) {
                    String subject = Objects.toString(rows.getString("partition_name"), rows.getString("location"));
                    String detail = Objects.toString(rows.getString("detail"), "");
                    System.out.println(String.join(" ", rows.getString("action"), subject, detail).strip());
                }
            }
            try (ResultSet count = statement.executeQuery("SELECT count(*) FROM " + table)) {
                count.next();
                System.out.println(table + " has " + count.getLong(1) + " rows");
            }
        }
    }
}
