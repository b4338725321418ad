//! A table of incoming rows, with a shard beside each of the target's. No other transaction ever sees it.

use etl_fetch::{Error, Result};

use crate::compare::Merge;
use crate::pg::{Column, Spool, Sql, sql};
use crate::spec::TableName;
use crate::statements::{self, list};

pub struct Stage(String);

impl Stage {
    pub fn with<T>(merge: Merge, rows: &Spool, work: impl FnOnce(&Stage) -> Result<T>) -> Result<T> {
        let Merge { run, table, layout, .. } = merge;
        let name = TableName { name: format!("_pg_etl_stage_{}", run.id), ..table.table_name() };
        let (name, columns) = (statements::qualified(&name), rows.columns());
        if !sql("SELECT has_schema_privilege($1, 'CREATE')").fixed().arg(table.table_name().schema).value::<bool>() {
            return Err(no_room(merge));
        }
        let by = format!("c{}", layout.distribution.expect("checked by the layout"));
        // Any other field may be NULL, whatever its domain says.
        let collated = |column: &Column| {
            statements::collated_definition(&if column.name == by { column.clone() } else { column.base() })
        };
        sql(format!("CREATE UNLOGGED TABLE {name} ({})", list(columns.iter().map(collated), ", "))).run();
        let distribute = sql("SELECT create_distributed_table($1::regclass, $2, colocate_with => $3)").fixed();
        distribute.arg(&name).arg(by).arg(&table.sql).run();
        sql(format!("INSERT INTO {name} SELECT * FROM incoming")).with("incoming", rows).run();
        let stage = Stage(name);
        let result = work(&stage)?;
        sql(format!("DROP TABLE {}", stage.0)).run();
        Ok(result)
    }

    /// Lets the statement read it as `incoming`.
    pub fn read_by<'a>(&self, statement: Sql<'a>) -> Sql<'a> {
        statement.with_query("incoming", format!("SELECT * FROM {}", self.0)).shipped(true)
    }
}

fn no_room(Merge { table, .. }: Merge) -> Error {
    etl_fetch::Fault::Denied
        .error(format!("permission denied for schema {}", table.table_name().schema))
        .detail(format!("Rows for the distributed table \"{}\" go to the workers in a table beside it.", table.name))
        .hint("Grant the pipeline's owner CREATE on the schema.")
}
