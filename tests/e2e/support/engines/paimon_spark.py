"""A local Spark with Java Paimon as its default catalog. It is a large download, so its tests are marked slow."""

from support.engines.spark_session import install_large_tools, start_spark
from support.paths import TOOLS

JAR = "paimon-spark-4.0_2.13-2.1.0.jar"


def paimon_spark_session(options, directory, settings=None):
    """Start Spark. `options` are those of the catalog `paimon`, and `settings` are Spark's own."""
    install_large_tools()
    configuration = {
        "spark.driver.extraClassPath": f"{TOOLS}/paimon-spark/{JAR}",
        "spark.sql.extensions": "org.apache.paimon.spark.extensions.PaimonSparkSessionExtensions",
        "spark.sql.catalog.paimon": "org.apache.paimon.spark.SparkCatalog",
        "spark.sql.defaultCatalog": "paimon",
        # Tests change tables through lakemend, so Spark must not cache them.
        "spark.sql.catalog.paimon.cache-enabled": "false",
    }
    configuration |= {f"spark.sql.catalog.paimon.{key}": str(value) for key, value in options.items()}
    return start_spark("paimon-spark", configuration | (settings or {}), directory)
