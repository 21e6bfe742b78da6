"""Repairs a table through ADBC, prints what changed, and counts its rows.

pip install adbc-driver-flightsql pyarrow
python examples/repair.py grpc://127.0.0.1:50051 db.table
"""

import argparse
import os

from adbc_driver_flightsql import dbapi


def credentials() -> dict[str, str]:
    if "LAKEMEND_USER" not in os.environ:
        return {}
    return {"username": os.environ["LAKEMEND_USER"], "password": os.environ["LAKEMEND_PASSWORD"]}


def repair(url: str, table: str) -> None:
    with dbapi.connect(url, db_kwargs=credentials(), autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"MSCK REPAIR TABLE {table} SYNC PARTITIONS")
        for row in cursor.fetch_arrow_table().to_pylist():
            words = row["action"], row["partition_name"] or row["location"], row["detail"]
            print(*filter(None, words))

        cursor.execute(f"SELECT count(*) FROM {table}")
        print(f"{table} has {cursor.fetchall()[0][0]} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Repairs a table and counts its rows.")
    parser.add_argument("url", help="grpc://HOST:PORT or grpc+tls://HOST:PORT")
    parser.add_argument("table", help="as written in SQL")
    arguments = parser.parse_args()
    repair(arguments.url, arguments.table)
