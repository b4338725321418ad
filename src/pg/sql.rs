//! Running SQL, as the current role. Every parameter is `text`, or `bytea`, for the statement to cast.

use std::cell::RefCell;
use std::collections::HashMap;

use etl_fetch::{Error, Fault, Result};
use pgrx::{pg_guard, pg_sys};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::memory::Memory;
use super::session::{as_extension, with_catalog_path};
use super::spool::read_slot;
use super::types::columns_of;
use super::value::c_string;
use super::versions::attributes;
use super::{Block, Column, RowSink, Spool, Val, infallible, oid, quote_if_needed, shipped, wal};

/// Starts each statement, and so marks where in an error's context our own SQL begins.
const MARK: &str = "/* pg_etl */ ";
pub(super) const CONTEXT: &str = "SQL statement \"/* pg_etl */ ";

thread_local! {
    /// By text and parameter types. Planning a run's fixed statements takes longer than running them.
    static PLANS: RefCell<HashMap<(String, Vec<pg_sys::Oid>), pg_sys::SPIPlanPtr>> = RefCell::default();
}

#[derive(Clone)]
enum Arg<'a> {
    Text(Option<String>),
    Bytes(&'a [u8]),
}

#[derive(Clone)]
pub struct Sql<'a> {
    text: String,
    args: Vec<Arg<'a>>,
    spools: Vec<(&'a str, &'a Spool, u64)>,
    /// Each as `name AS (query)`.
    queries: Vec<String>,
    same_snapshot: bool,
    is_privileged: bool,
    is_fixed: bool,
    expected: Vec<pg_sys::Oid>,
}

pub fn sql<'a>(text: impl Into<String>) -> Sql<'a> {
    Sql {
        text: text.into(),
        args: Vec::new(),
        spools: Vec::new(),
        queries: Vec::new(),
        same_snapshot: false,
        is_privileged: false,
        is_fixed: false,
        expected: Vec::new(),
    }
}

impl<'a> Sql<'a> {
    /// A string is passed as it is, `None` as NULL, and anything else as JSON.
    pub fn arg(mut self, value: impl Serialize) -> Self {
        self.args.push(Arg::Text(match serde_json::to_value(value).expect("plain data") {
            serde_json::Value::Null => None,
            serde_json::Value::String(text) => Some(text),
            other => Some(other.to_string()),
        }));
        self
    }

    pub fn bytes(mut self, bytes: &'a [u8]) -> Self {
        self.args.push(Arg::Bytes(bytes));
        self
    }

    /// Lets the statement read `spool` as the table `name`.
    pub fn with(self, name: &'a str, spool: &'a Spool) -> Self {
        self.with_probes(name, spool, false)
    }

    /// With `probe`, the planner is told of one row, so that it looks each row up instead of reading a whole table.
    pub fn with_probes(mut self, name: &'a str, spool: &'a Spool, probe: bool) -> Self {
        self.spools.push((name, spool, if probe { 1 } else { spool.len() }));
        self
    }

    /// Lets a statement that is `shipped` read `query` as the table `name`.
    pub fn with_query(mut self, name: &str, query: String) -> Self {
        self.queries.push(format!("{name} AS NOT MATERIALIZED ({query})"));
        self
    }

    /// For a statement that may join a table of Citus's. It has all its spools, and does not start with WITH.
    pub fn shipped(mut self, is_shipped: bool) -> Self {
        // A spooled row may leave any field NULL, whatever its domain says.
        let plain =
            |column: &Column| format!("{0}::{1} AS {0}", quote_if_needed(&column.name), column.base().type_name());
        // Citus keeps a query on the coordinator, and sends its result, only if it reads a local table.
        let sent = |(name, spool, _): &(&str, &Spool, u64)| {
            let columns = spool.columns().iter().map(plain).collect::<Vec<_>>().join(", ");
            format!(
                "{name} AS MATERIALIZED (SELECT {columns} FROM {name} WHERE EXISTS (SELECT 1 FROM pg_catalog.pg_am))"
            )
        };
        let all: Vec<_> = self.spools.iter().filter(|_| is_shipped).map(sent).chain(self.queries.drain(..)).collect();
        if !all.is_empty() {
            self.text = format!("WITH {} {}", all.join(", "), self.text);
        }
        self
    }

    /// Sees what the calling statement sees. Without this, a statement in READ COMMITTED sees all that has committed.
    pub fn same_snapshot(self, same_snapshot: bool) -> Self {
        Self { same_snapshot, ..self }
    }

    /// Runs as a superuser, with only `pg_catalog` on the path. No user has a say in such a text, so it is `fixed`.
    pub fn privileged(self) -> Self {
        Self { is_privileged: true, ..self.fixed() }
    }

    /// For one of a few texts that are always the same, and whose answer is trusted: no table or function of a user's
    /// can stand in for one of `pg_catalog`. Unless it reads a spool, the backend keeps its plan.
    pub fn fixed(self) -> Self {
        Self { is_fixed: true, ..self }
    }

    /// For a sink that takes the first values of a row to be of these types. A name can come to mean another type, and
    /// a view can be replaced.
    pub fn giving(self, columns: &[Column]) -> Self {
        Self { expected: columns.iter().map(|column| column.base().oid).collect(), ..self }
    }

    /// Gives the number of rows written or selected.
    pub fn run(&self) -> u64 {
        self.for_each(|_| {})
    }

    /// As `each`, for a sink that cannot fail.
    pub fn for_each(&self, mut take: impl FnMut(&[Val])) -> u64 {
        self.each(&mut infallible(&mut take)).expect("the sink never fails")
    }

    /// Streams the result. An error from `sink` leaves the statement half done, to be rolled back.
    pub fn each(&self, sink: RowSink) -> Result<u64> {
        let dest = pg_sys::DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start_up),
            rShutdown: Some(shut_down),
            rDestroy: Some(shut_down),
            mydest: pg_sys::CommandDest::DestTuplestore,
        };
        let (expected, unfit) = (&self.expected[..], Vec::new());
        let mut receiver =
            Receiver { dest, sink, expected, unfit, row: Vec::new(), scratch: Memory::new(), error: None };
        // SAFETY: the receiver starts with a `DestReceiver`, and outlasts the statement.
        let processed = self.prepared(|plan, params| unsafe {
            let dest = (&raw mut receiver).cast();
            let options =
                pg_sys::SPIExecuteOptions { params, dest, read_only: self.same_snapshot, ..Default::default() };
            let code = pg_sys::SPI_execute_plan_extended(plan, &options);
            assert!(code >= 0, "SPI error {code}");
            pg_sys::SPI_processed
        });
        receiver.error.map_or(Ok(processed), Err)
    }

    /// The columns of the result, without running the statement.
    pub fn columns(&self) -> Vec<Column> {
        // SAFETY: a plan has a source for each of its statements.
        self.prepared(|plan, _| unsafe {
            let first = (*(*pg_sys::SPI_plan_get_plan_sources(plan)).elements).ptr_value;
            let desc = (*first.cast::<pg_sys::CachedPlanSource>()).resultDesc;
            if desc.is_null() { Vec::new() } else { columns_of(desc) }
        })
    }

    pub fn spool(&self, columns: &[Column]) -> Spool {
        let mut spool = Spool::new(columns);
        self.clone().giving(columns).for_each(|row| spool.push(row));
        spool
    }

    /// Each row as a struct with fields of the same names.
    pub fn rows<T: DeserializeOwned>(self) -> Vec<T> {
        self.json("q", "q.*")
    }

    pub fn row<T: DeserializeOwned>(self) -> Option<T> {
        self.rows().pop()
    }

    /// The first column of each row.
    pub fn values<T: DeserializeOwned>(self) -> Vec<T> {
        self.json("q(v)", "q.v")
    }

    /// For a statement that gives exactly one row.
    pub fn value<T: DeserializeOwned>(self) -> T {
        self.values().pop().expect("one row")
    }

    fn json<T: DeserializeOwned>(mut self, name: &str, part: &str) -> Vec<T> {
        self.text = format!("WITH {name} AS ({}\n) SELECT pg_catalog.to_json({part}) FROM q", self.text);
        let mut all = Vec::new();
        self.for_each(|row| {
            all.push(serde_json::from_str(&row[0].text().unwrap_or("null".into())).expect("the row that was asked for"))
        });
        all
    }

    fn prepared<T>(&self, work: impl FnOnce(pg_sys::SPIPlanPtr, pg_sys::ParamListInfo) -> T) -> T {
        let mut values = Block::default();
        values.reset(self.args.len());
        let mut types = Vec::new();
        for (at, arg) in self.args.iter().enumerate() {
            types.push(if matches!(arg, Arg::Bytes(_)) { oid::BYTEA } else { oid::TEXT });
            match arg {
                Arg::Text(None) => {}
                Arg::Text(Some(text)) => values.set_text(at, text),
                Arg::Bytes(bytes) => values.set_varlena(at, bytes),
            }
        }
        // SAFETY: all that is made here lives in SPI's memory until `SPI_finish`, or until the (sub)transaction
        // aborts, and a kept plan for good. The spools and values outlast it.
        let connected = || unsafe {
            pg_sys::SPI_connect();
            let offered = pg_sys::create_queryEnv();
            for (name, spool, rows) in &self.spools {
                let relation = pg_sys::palloc0(size_of::<pg_sys::EphemeralNamedRelationData>());
                let relation = &mut *relation.cast::<pg_sys::EphemeralNamedRelationData>();
                relation.md.name = pg_sys::pstrdup(c_string(name).as_ptr());
                (relation.md.tupdesc, relation.md.enrtuples, relation.reldata) =
                    (spool.desc, *rows as f64, spool.store.cast());
                pg_sys::SPI_register_relation(relation);
                pg_sys::register_ENR(offered, relation);
            }
            let params = pg_sys::makeParamList(types.len() as i32);
            for (at, param) in (*params).params.as_mut_slice(types.len()).iter_mut().enumerate() {
                let (val, pflags) = (values.vals()[at], pg_sys::PARAM_FLAG_CONST as u16);
                *param =
                    pg_sys::ParamExternData { value: val.datum(), isnull: val.is_null(), pflags, ptype: types[at] };
            }
            // No parallel plan: a sink may write, which nothing may do in parallel mode.
            let key = (self.is_fixed && self.spools.is_empty()).then(|| (self.text.clone(), types.clone()));
            let plan = key.as_ref().and_then(|key| PLANS.with_borrow(|plans| plans.get(key).copied()));
            let plan = plan.unwrap_or_else(|| {
                let text = c_string(&format!("{MARK}{}", self.text));
                let plan = pg_sys::SPI_prepare_cursor(text.as_ptr(), types.len() as i32, types.as_mut_ptr(), 0);
                assert!(!plan.is_null(), "SPI could not prepare a statement");
                if let Some(key) = key {
                    pg_sys::SPI_keepplan(plan);
                    PLANS.with_borrow_mut(|plans| plans.insert(key, plan));
                }
                plan
            });
            // Citus crashes on an empty list.
            let params = if types.is_empty() { std::ptr::null_mut() } else { params };
            let result = shipped::offering(offered, || work(plan, params));
            pg_sys::SPI_finish();
            result
        };
        match (self.is_privileged, self.is_fixed) {
            (true, _) => as_extension(connected),
            (_, true) => with_catalog_path(connected),
            _ => connected(),
        }
    }
}

#[repr(C)]
struct Receiver<'a> {
    dest: pg_sys::DestReceiver,
    sink: RowSink<'a>,
    expected: &'a [pg_sys::Oid],
    /// The columns that may hold nothing but NULL, as they point to another type than is expected.
    unfit: Vec<usize>,
    row: Vec<Val<'static>>,
    scratch: Memory,
    error: Option<Error>,
}

#[pg_guard]
unsafe extern "C-unwind" fn receive(slot: *mut pg_sys::TupleTableSlot, dest: *mut pg_sys::DestReceiver) -> bool {
    wal::hand_over();
    // SAFETY: `dest` is the receiver made in `each`, and the executor gives a slot that holds a row.
    unsafe {
        let Receiver { sink, unfit, row, scratch, error, .. } = &mut *dest.cast::<Receiver>();
        let take = || {
            let row = read_slot(slot, row);
            if unfit.iter().any(|&at| !row[at].is_null()) {
                let other =
                    Fault::Postgres(*b"42804").error("a query gave a value of another type than it was to have");
                super::error::raise(&other.hint("See whether a type or table of yours hides one of pg_catalog."));
            }
            sink(row)
        };
        scratch.scratch(take).map_err(|stop| *error = Some(stop)).is_ok()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn start_up(dest: *mut pg_sys::DestReceiver, _operation: i32, desc: pg_sys::TupleDesc) {
    // SAFETY: `dest` is the receiver made in `each`, and the executor gives the result's descriptor.
    unsafe {
        let (Receiver { expected, unfit, .. }, given) = (&mut *dest.cast::<Receiver>(), attributes(desc));
        let is_unfit =
            |&at: &usize| !given[at].attbyval && !pg_sys::IsBinaryCoercible(given[at].atttypid, expected[at]);
        *unfit = (0..given.len().min(expected.len())).filter(is_unfit).collect();
    }
}

extern "C-unwind" fn shut_down(_: *mut pg_sys::DestReceiver) {}
