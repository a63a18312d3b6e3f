import java.io.File;

public class Main {
  public static void main(String[] args) throws Exception {
    File.createTempFile("main", null);
    System.out.println(System.getProperty("user.home").equals(System.getenv("HOME")) ? "passed" : "another home");
  }
}
