//! GetSqlInfo. Drivers cast each value without looking, and JDBC 18 fails on a missing key, so all are given, each
//! with the type that the drivers read.

use std::collections::BTreeMap;

#[allow(clippy::enum_glob_use, reason = "nearly every key is listed")]
use arrow_flight::sql::SqlInfo::{self, *};
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use datafusion::arrow::array::RecordBatch;

use crate::config::Limits;
use crate::error::{Result, err};

const YES: [SqlInfo; 15] = [
    FlightSqlServerSql,
    FlightSqlServerCancel,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
    SqlBatchUpdatesSupported,
];
const NO: [SqlInfo; 17] = [
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlDdlCatalog,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlMaxRowSizeIncludesBlobs,
    SqlTransactionsSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];
/// Values of the protocol's enums, or masks with a bit for each.
const CODES: [(SqlInfo, i32); 21] = [
    (FlightSqlServerTransaction, 0),
    (FlightSqlServerStatementTimeout, 0),
    (FlightSqlServerTransactionTimeout, 0),
    (SqlIdentifierCase, 3),       // lower case
    (SqlQuotedIdentifierCase, 0), // the enum has no "as written"
    (SqlNullOrdering, 0),         // high
    (SqlSupportedGroupBy, 0b11),
    (SqlSupportedGrammar, 0b11),
    (SqlAnsi92SupportedLevel, 0b1),
    (SqlOuterJoinsSupportLevel, 0b110),
    (SqlSchemasSupportedActions, 0),
    (SqlCatalogsSupportedActions, 0),
    (SqlSupportedPositionedCommands, 0),
    (SqlSupportedSubqueries, 0b1111),
    (SqlSupportedUnions, 0b11),
    (SqlSupportedTransactionsIsolationLevels, 0b1),
    (SqlSupportedResultSetTypes, 0b10), // forward only
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10), // read only
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];
const TEXTS: [(SqlInfo, &str); 9] = [
    (FlightSqlServerName, "lakemend"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, datafusion::arrow::ARROW_VERSION),
    (SqlIdentifierQuoteChar, "\""),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, ""),
    (SqlSchemaTerm, "database"),
    (SqlProcedureTerm, "procedure"),
    (SqlCatalogTerm, "catalog"),
];
const LISTS: [(SqlInfo, &str); 5] = [
    (
        SqlKeywords,
        "DRY EXPLAIN ILIKE LIMIT LOCATION MSCK OVERWRITE PARTITIONED PARTITIONS PURGE RECOVER REPAIR SHOW SYNC",
    ),
    (
        SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEIL COS COT DEGREES EXP FLOOR LN LOG LOG10 PI POWER RADIANS ROUND SIN SQRT TAN",
    ),
    (
        SqlStringFunctions,
        "ASCII CHAR_LENGTH CHR CONCAT LEFT LENGTH LOWER LTRIM REPEAT REPLACE RIGHT RTRIM SUBSTRING TRIM UPPER",
    ),
    (SqlSystemFunctions, "COALESCE IFNULL NULLIF VERSION"),
    (SqlDatetimeFunctions, "CURRENT_DATE CURRENT_TIME DATE_BIN DATE_PART DATE_TRUNC NOW TO_CHAR TO_DATE TO_TIMESTAMP"),
];

/// All keys if `wanted` is empty.
pub fn sql_info(wanted: &[u32], limits: &Limits) -> Result<RecordBatch> {
    let mut info = SqlInfoDataBuilder::new();
    // The limits, where 0 is none, and the default isolation, which drivers read as 64 bits whatever the protocol says.
    (SqlMaxBinaryLiteralLength as u32..=SqlDefaultTransactionIsolation as u32).for_each(|key| info.append(key, 0_i64));
    info.append(SqlMaxStatementLength, i64::try_from(limits.statement_bytes).unwrap_or_default());
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    YES.into_iter().for_each(|key| info.append(key, true));
    NO.into_iter().for_each(|key| info.append(key, false));
    CODES.into_iter().for_each(|(key, code)| info.append(key, code));
    TEXTS.into_iter().for_each(|(key, text)| info.append(key, text));
    LISTS
        .into_iter()
        .for_each(|(key, words)| info.append(key, words.split(' ').map(str::to_owned).collect::<Vec<_>>()));
    info.build()
        .and_then(|info| info.record_batch(wanted.iter().copied()))
        .map_err(|error| err!(Internal, "cannot describe the server: {error}"))
}
