//! Converts between a table's Thrift struct and its record.

use super::damaged;
use super::thrift::{Struct, Value};
use crate::catalog::hive_model::{HiveColumn, Serde, TableEdit, TableRecord};
use crate::error::Result;
use crate::model::{Buckets, TableName};

mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const OWNER: i16 = 3;
    pub const CREATED: i16 = 4;
    pub const DESCRIPTOR: i16 = 7;
    pub const KEYS: i16 = 8;
    pub const PARAMETERS: i16 = 9;
    pub const KIND: i16 = 12;
}

pub mod descriptor {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const BUCKET_COUNT: i16 = 6;
    pub const SERDE: i16 = 7;
    pub const BUCKET_COLUMNS: i16 = 8;
    pub const SORT_COLUMNS: i16 = 9;
    pub const PARAMETERS: i16 = 10;
    pub const SERDE_LIBRARY: i16 = 2;
    pub const SERDE_PARAMETERS: i16 = 3;
}

pub fn serde(storage: &Struct) -> Serde {
    let info = storage.record(descriptor::SERDE);
    Serde {
        input_format: storage.text(descriptor::INPUT_FORMAT),
        library: info.text(descriptor::SERDE_LIBRARY),
        parameters: info.pairs(descriptor::SERDE_PARAMETERS),
    }
}

pub fn read(table: &Struct) -> Result<TableRecord> {
    let storage = table.record(table::DESCRIPTOR);
    let column = |column: &Struct| HiveColumn {
        name: column.text(1),
        type_name: column.text(2),
        comment: Some(column.text(3)).filter(|comment| !comment.is_empty()),
    };
    let buckets = Buckets {
        count: storage.number(descriptor::BUCKET_COUNT),
        columns: storage.texts(descriptor::BUCKET_COLUMNS),
        order: storage.records(descriptor::SORT_COLUMNS).map(|order| (order.text(1), order.number(2) == 1)).collect(),
    };
    Ok(TableRecord {
        name: TableName::new(table.text(table::DATABASE), table.text(table::NAME)),
        created: table.number(table::CREATED).to_string(),
        kind: table.text(table::KIND),
        location: storage.text(descriptor::LOCATION),
        serde: serde(storage),
        output_format: storage.text(descriptor::OUTPUT_FORMAT),
        buckets: Some(buckets).filter(|buckets| buckets.count > 0 && !buckets.columns.is_empty()),
        parameters: table.pairs(table::PARAMETERS),
        columns: storage.records(descriptor::COLUMNS).map(column).collect(),
        keys: table.records(table::KEYS).map(column).collect(),
        descriptor: storage.to_bytes().map_err(damaged)?.into(),
    })
}

fn field(HiveColumn { name, type_name, comment }: &HiveColumn) -> Struct {
    let mut field = Struct::from([(1, name.as_str().into()), (2, type_name.as_str().into())]);
    field.0.extend(comment.as_deref().map(|comment| (3, comment.into())));
    field
}

pub fn new(record: &TableRecord) -> Struct {
    let Buckets { count, columns, order } =
        record.buckets.clone().unwrap_or(Buckets { count: -1, ..Buckets::default() });
    let sorted =
        |(name, ascends): (String, bool)| Struct::from([(1, name.as_str().into()), (2, Value::I32(ascends.into()))]);
    let serde = Value::record([
        (descriptor::SERDE_LIBRARY, record.serde.library.as_str().into()),
        (descriptor::SERDE_PARAMETERS, Value::pairs(&record.serde.parameters)),
    ]);
    let storage = Value::record([
        (descriptor::COLUMNS, Value::records(record.columns.iter().map(field).collect())),
        (descriptor::LOCATION, record.location.as_str().into()),
        (descriptor::INPUT_FORMAT, record.serde.input_format.as_str().into()),
        (descriptor::OUTPUT_FORMAT, record.output_format.as_str().into()),
        (descriptor::BUCKET_COUNT, Value::I32(count)),
        (descriptor::SERDE, serde),
        (descriptor::BUCKET_COLUMNS, Value::texts(&columns)),
        (descriptor::SORT_COLUMNS, Value::records(order.into_iter().map(sorted).collect())),
        (descriptor::PARAMETERS, Value::pairs(&[].into())),
    ]);
    Struct::from([
        (table::NAME, record.name.table.as_str().into()),
        (table::DATABASE, record.name.database.as_str().into()),
        (table::OWNER, "lakemend".into()),
        (table::DESCRIPTOR, storage),
        (table::KEYS, Value::records(record.keys.iter().map(field).collect())),
        (table::PARAMETERS, Value::pairs(&record.parameters)),
        (table::KIND, record.kind.as_str().into()),
    ])
}

/// Returns the struct with the changes that `edit` makes to its record.
pub fn edited(mut table: Struct, edit: TableEdit<'_>) -> Result<Struct> {
    let mut record = read(&table)?;
    let known_columns = record.columns.len();
    edit(&mut record)?;
    let mut storage = table.record(table::DESCRIPTOR).clone();
    let columns =
        storage.records(descriptor::COLUMNS).cloned().chain(record.columns[known_columns..].iter().map(field));
    let (columns, mut serde) = (Value::records(columns.collect()), storage.record(descriptor::SERDE).clone());
    serde.0.insert(descriptor::SERDE_PARAMETERS, Value::pairs(&record.serde.parameters));
    let location = record.location.as_str().into();
    storage.0.extend([
        (descriptor::COLUMNS, columns),
        (descriptor::LOCATION, location),
        (descriptor::SERDE, Value::Struct(serde)),
    ]);
    table
        .0
        .extend([(table::DESCRIPTOR, Value::Struct(storage)), (table::PARAMETERS, Value::pairs(&record.parameters))]);
    Ok(table)
}
