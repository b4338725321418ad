//! Choosing the type of a column.

use etl_fetch::{Fault, Result};

use super::Table;
use crate::decode::{Offered, read_as, sql_type_of};
use crate::pg::{self, Column, oid, sql};
use crate::spec::Options;
use crate::statements::quoted;

/// The type that `columns` gives it.
pub fn declared(options: &Options, name: &str) -> Option<Column> {
    Some(Column::of_type(name, options.declared(name)?.sql_type.as_deref()?))
}

/// Refuses a type in `columns` that the table contradicts. With a transform, they are the types of its input.
pub fn require_declared(options: &Options, table: &Table) -> Result<()> {
    for wanted in
        options.columns.keys().filter(|_| options.transform.is_none()).filter_map(|name| declared(options, name))
    {
        let stored = table.find(&wanted.name)?.map(|stored| &stored.column);
        let is_it = |column: &Column| column.oid == wanted.oid && [-1, column.typmod].contains(&wanted.typmod);
        if let Some(stored) = stored.filter(|stored| !is_it(stored) && !is_it(&stored.base())) {
            let (name, has, wanted) = (&stored.name, stored.type_name(), wanted.type_name());
            return Err(Fault::BadArgument
                .error(format!(
                    "columns gives \"{name}\" the type {wanted}, but in table \"{}\" it is {has}",
                    table.name
                ))
                .hint(format!(
                    "Correct columns, or run: ALTER TABLE {} ALTER {} TYPE {wanted};",
                    table.sql,
                    quoted(name)
                )));
        }
    }
    Ok(())
}

/// The narrowest type that holds both what a column held `before` and what is offered. `None` if neither has a value.
pub fn holding(name: &str, before: Option<&Column>, offered: &Offered) -> Option<Column> {
    match (before, offered) {
        (_, Offered::Inferred(None)) => before.cloned(),
        (None, Offered::Inferred(Some(new))) => Some(Column::new(name, sql_type_of(*new))),
        (None, Offered::Known(new)) => Some(new.named(name)),
        (Some(before), Offered::Inferred(Some(new))) => Some(match read_as(before).widen(*new) {
            same if same == read_as(before) && before.typmod < 0 && !matches!(before.oid, oid::INT2 | oid::INT4) => {
                before.clone()
            }
            wider => Column::new(name, sql_type_of(wider)),
        }),
        (Some(before), Offered::Known(new)) if before.oid == new.oid => {
            Some(Column { typmod: if before.typmod == new.typmod { new.typmod } else { -1 }, ..before.clone() })
        }
        (Some(before), Offered::Known(new)) => {
            let is_float = |column: &Column| matches!(column.oid, oid::FLOAT4 | oid::FLOAT8);
            let common =
                format!("SELECT pg_typeof(coalesce(NULL::{}, NULL::{}))::text", before.type_name(), new.type_name());
            // PostgreSQL's common type of an exact number and a float is the float, which loses digits.
            let common =
                pg::attempt(|| Ok(sql(common).value::<String>())).ok().filter(|_| is_float(before) == is_float(new));
            let common = Column::of_type(name, common.as_deref().unwrap_or("text"));
            Some(if common.oid == before.oid && before.typmod < 0 { before.clone() } else { common })
        }
    }
}
