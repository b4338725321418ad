//! The one C entry point. Each SQL function that names it is told apart by its name, and gets its arguments by theirs.

use std::ptr;

use etl_fetch::{Fault, Result};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};
use serde_json::{Map, Value};

use super::spool::Datums;
use super::types::columns_of;
use super::value::{c_string, from_c_string};
use super::{Codec, Column, Val, error, oid, with_settings};

pub struct Call {
    pub function: String,
    arguments: Vec<(Column, Val<'static>)>,
    info: pg_sys::FunctionCallInfo,
    datums: Datums,
}

impl Call {
    /// The arguments that are not NULL, by name. What JSON has no type for is a string, in ISO style.
    pub fn arguments(&self) -> Map<String, Value> {
        let given = self.arguments.iter().filter(|(column, val)| !val.is_null() && column.oid != oid::BYTEA);
        with_settings(
            &[
                (c"DateStyle", "ISO"),
                (c"IntervalStyle", "iso_8601"),
                (c"extra_float_digits", "1"),
                (c"search_path", "pg_catalog"),
            ],
            || given.map(|(column, val)| (column.name.clone(), to_json(column, *val))).collect(),
        )
    }

    /// The argument of type `bytea`.
    pub fn bytes(&self) -> Result<&[u8]> {
        let found = self.arguments.iter().find(|(column, val)| column.oid == oid::BYTEA && !val.is_null());
        found.map(|(_, val)| val.bytes()).ok_or_else(|| Fault::BadArgument.error("the bytes cannot be NULL"))
    }

    pub fn first_argument(&self) -> Val<'_> {
        self.arguments[0].1
    }

    pub fn type_of_first_argument(&self) -> Oid {
        self.arguments[0].0.oid
    }

    /// The table whose row type the first argument has.
    pub fn table_of_first_argument(&self) -> Option<Oid> {
        // SAFETY: a catalog look-up.
        Some(unsafe { pg_sys::get_typ_typrelid(self.arguments[0].0.oid) }).filter(|&table| table != Oid::INVALID)
    }

    /// For a function that returns a set, like the next three.
    fn result(&self) -> pg_sys::ReturnSetInfo {
        // SAFETY: `InitMaterializedSRF` has set it up for such a function.
        unsafe {
            assert!((*(*self.info).flinfo).fn_retset);
            *(*self.info).resultinfo.cast()
        }
    }

    /// The values are of the types that the function declares, or else its caller.
    pub fn emit(&mut self, row: &[Val]) {
        let result = self.result();
        // SAFETY: the result's store holds rows of its descriptor.
        unsafe { self.datums.put(row, result.setDesc, result.setResult) }
    }

    pub fn result_columns(&self) -> Vec<Column> {
        // SAFETY: a result has a descriptor.
        unsafe { columns_of(self.result().setDesc) }
    }

    /// The tables that the calling statement names, and the partitions that it may read.
    pub fn tables_of_statement(&self) -> Vec<String> {
        // SAFETY: a range table is a list of such entries, and null if it is empty.
        unsafe {
            let state = (*self.result().econtext).ecxt_estate.as_ref();
            let Some(list) = state.and_then(|state| state.es_range_table.as_ref()) else { return Vec::new() };
            let entries = std::slice::from_raw_parts(list.elements, list.length as usize).iter();
            let tables = entries.map(|cell| (*cell.ptr_value.cast::<pg_sys::RangeTblEntry>()).relid);
            tables.filter_map(|table| from_c_string(pg_sys::get_rel_name(table))).collect()
        }
    }

    /// Whether this is a `CALL` that may commit.
    pub fn may_commit(&self) -> bool {
        // SAFETY: a context is a node, and its tag says which.
        unsafe {
            let context = (*self.info).context;
            !context.is_null()
                && (*context).type_ == pg_sys::NodeTag::T_CallContext
                && !(*context.cast::<pg_sys::CallContext>()).atomic
        }
    }

    /// Gives `work` a function that commits and starts the next transaction. Nothing of a transaction may be held
    /// across it, and the arguments are not to be read after it.
    pub fn with_commits<T>(&self, work: impl FnOnce(&dyn Fn()) -> T) -> T {
        assert!(self.may_commit());
        // SAFETY: as in a PL/pgSQL procedure.
        unsafe {
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            let result = work(&|| {
                pg_sys::SPI_commit();
                pg_sys::EnsurePortalSnapshotExists();
            });
            pg_sys::SPI_finish();
            result
        }
    }
}

fn is_ours(column: &Column) -> bool {
    matches!(column.type_name().as_str(), "etl.source" | "etl.format")
}

fn to_json(column: &Column, val: Val) -> Value {
    if column.oid == pg_sys::TEXTARRAYOID {
        let (mut items, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the value is an array of text, and the function fills `count` places of both arrays.
        return unsafe {
            let array = pg_sys::pg_detoast_datum(val.datum().cast_mut_ptr()).cast();
            pg_sys::deconstruct_array(array, oid::TEXT, -1, false, b'i' as _, &mut items, &mut nulls, &mut count);
            let item = |i| {
                (!*nulls.add(i)).then(|| Val::from_datum(*items.add(i), -1, false).text().map(String::from)).flatten()
            };
            (0..count as usize).map(item).collect()
        };
    }
    let text = Codec::new(column).output(val).expect("not NULL");
    let is_json = column.oid == oid::JSONB || is_ours(column);
    // A bound may be of any type, and is read as text.
    let is_number = matches!(column.oid, oid::INT4 | oid::INT8 | oid::FLOAT8)
        && !["since", "until", "start", "value", "lookback"].contains(&column.name.as_str());
    match column.oid {
        oid::BOOL => val.is_true().into(),
        _ if is_json || is_number => serde_json::from_str(&text).unwrap_or(text.into()),
        _ => text.into(),
    }
}

/// # Safety
/// `info` is what the function manager passed to the running function.
unsafe fn begin(info: pg_sys::FunctionCallInfo) -> Call {
    // SAFETY: the caller's promise. Input arguments come first in the catalog's arrays, as none of ours has them after OUT.
    unsafe {
        let function = (*info).flinfo;
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, (*function).fn_oid.into());
        let (mut types, mut names, mut modes) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let declared = pg_sys::get_func_arg_info(tuple, &mut types, &mut names, &mut modes);
        pg_sys::ReleaseSysCache(tuple);
        // An input function is passed more than it declares.
        let count = if names.is_null() { 0 } else { declared.min((*info).nargs.into()) as usize };
        let argument = |(i, given): (usize, &pg_sys::NullableDatum)| {
            let actual = Some(pg_sys::get_fn_expr_argtype(function, i as i32)).filter(|&oid| oid != Oid::INVALID);
            let column =
                Column::new(&from_c_string(*names.add(i)).unwrap_or_default(), actual.unwrap_or(*types.add(i)));
            let (mut len, mut by_value) = (0, false);
            pg_sys::get_typlenbyval(column.oid, &mut len, &mut by_value);
            (column, if given.isnull { Val::NULL } else { Val::from_datum(given.value, len, by_value) })
        };
        let arguments = (*info).args.as_slice(count).iter().enumerate().map(argument).collect();
        if (*function).fn_retset {
            pg_sys::InitMaterializedSRF(info, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
        }
        let function = from_c_string(pg_sys::get_func_name((*function).fn_oid)).expect("the running function");
        Call { function, arguments, info, datums: Datums::default() }
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn etl_call(info: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
    // SAFETY: the function manager calls this. Our two types are stored as text is, and any other result is made by
    // its type's input function.
    unsafe {
        let reply = crate::api::dispatch(&mut begin(info)).unwrap_or_else(|failure| error::raise(&failure));
        let returns = match pg_sys::get_fn_expr_rettype((*info).flinfo) {
            Oid::INVALID => pg_sys::get_func_rettype((*(*info).flinfo).fn_oid),
            actual => actual,
        };
        let Some(text) = reply else {
            (*info).isnull = returns != pg_sys::VOIDOID;
            return 0.into();
        };
        if is_ours(&Column::new("", returns)) {
            return pg_sys::cstring_to_text(c_string(&text).as_ptr()).into();
        }
        let (mut input, mut io_param) = (Oid::INVALID, Oid::INVALID);
        pg_sys::getTypeInputInfo(returns, &mut input, &mut io_param);
        pg_sys::OidInputFunctionCall(input, c_string(&text).as_ptr().cast_mut(), io_param, -1)
    }
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_etl_call() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

#[pg_guard]
extern "C-unwind" fn _PG_init() {
    crate::settings::define();
    // SAFETY: registers a function that needs no argument.
    unsafe { pg_sys::RegisterXactCallback(Some(at_end_of_transaction), ptr::null_mut()) }
}

#[pg_guard]
unsafe extern "C-unwind" fn at_end_of_transaction(event: pg_sys::XactEvent::Type, _argument: *mut std::ffi::c_void) {
    use pg_sys::XactEvent::{XACT_EVENT_ABORT, XACT_EVENT_COMMIT, XACT_EVENT_PREPARE};
    if matches!(event, XACT_EVENT_COMMIT | XACT_EVENT_ABORT | XACT_EVENT_PREPARE) {
        crate::source::upload::discard_all();
    }
}
