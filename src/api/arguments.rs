//! The arguments of a call that are not NULL, taken by name.

use std::collections::HashMap;

use etl_fetch::{Fault, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::catalog::pipelines;
use crate::pg::{self, sql};
use crate::spec::{self, Spec, TableName, require};

pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    /// An `Option` may be NULL.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        match self.0.shift_remove(name) {
            Some(value) => {
                Ok(spec::parse::<HashMap<String, T>>(json!({ name: value }))?.remove(name).expect("just put in"))
            }
            None => serde_json::from_value(Value::Null)
                .map_err(|_| Fault::BadArgument.error(format!("{name} cannot be NULL"))),
        }
    }

    /// Takes those of `names` that were given, as a struct with such fields.
    pub fn take_all<T: DeserializeOwned>(&mut self, names: &[&str]) -> Result<T> {
        spec::parse(Value::Object(names.iter().filter_map(|name| self.0.shift_remove_entry(*name)).collect()))
    }

    pub fn rest<T: DeserializeOwned>(&self) -> Result<T> {
        spec::parse(Value::Object(self.0.clone()))
    }

    /// The name for a new pipeline or dashboard.
    pub fn new_name(&mut self, of: &str) -> Result<String> {
        let name: String = self.take("name")?;
        let rule = format!("a {of}'s name must have from 1 to 255 bytes");
        require(&[(!name.trim().is_empty() && name.len() <= 255, &rule, "Give another.")]).map(|()| name)
    }

    /// With its id.
    pub fn pipeline(&mut self, argument: &str) -> Result<(Spec, i64)> {
        let spec = pipelines::find(&self.take::<String>(argument)?)?;
        let id = spec.pipeline_id().expect("a pipeline");
        Ok((spec, id))
    }

    /// As it is once no run or other change of it is going on.
    pub fn locked_pipeline(&mut self, argument: &str) -> Result<(Spec, i64)> {
        let (_, id) = self.pipeline(argument)?;
        Ok((pipelines::lock(id)?, id))
    }

    pub fn table(&mut self, argument: &str) -> Result<TableName> {
        table_name(&self.take::<String>(argument)?)
    }

    pub fn optional_table(&mut self, argument: &str) -> Result<Option<TableName>> {
        self.take::<Option<String>>(argument)?.as_deref().map(table_name).transpose()
    }
}

/// As the caller's search_path has it: the table of that name, or where CREATE TABLE would put one.
fn table_name(text: &str) -> Result<TableName> {
    match pg::attempt(|| Ok(sql(include_str!("table_name.sql")).arg(text).row::<TableName>())) {
        Ok(Some(name)) => Ok(name),
        Err(error) if !matches!(&error.fault.sqlstate(), b"22023" | b"42601" | b"42602" | b"0A000") => Err(error),
        _ => Err(Fault::BadArgument.error(format!("invalid target \"{text}\"")).hint(
            "Give a table as name or schema.name, in a schema that exists. As in SQL, an odd name takes double quotes.",
        )),
    }
}
