//! Columns, and the functions of their types.

use pgrx::pg_sys::{self, Oid};

use super::memory::Memory;
use super::value::{c_string, from_c_string};
use super::versions::{attributes, parse_type};
use super::{Block, Val};

/// The built-in types that the extension knows by name.
pub mod oid {
    pub use pgrx::pg_sys::{
        BOOLOID as BOOL, BPCHAROID as BPCHAR, BYTEAOID as BYTEA, DATEOID as DATE, FLOAT4OID as FLOAT4,
        FLOAT8OID as FLOAT8, INT2OID as INT2, INT4OID as INT4, INT8OID as INT8, JSONBOID as JSONB, JSONOID as JSON,
        MONEYOID as MONEY, NUMERICOID as NUMERIC, OIDOID as OID, TEXTOID as TEXT, TIDOID as TID, TIMEOID as TIME,
        TIMESTAMPOID as TIMESTAMP, TIMESTAMPTZOID as TIMESTAMPTZ, UUIDOID as UUID, VARCHAROID as VARCHAR,
    };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub oid: Oid,
    pub typmod: i32,
    pub collation: Oid,
}

impl Column {
    pub fn new(name: &str, oid: Oid) -> Self {
        // SAFETY: a catalog look-up, which raises an error for an unknown type.
        Self { name: name.into(), oid, typmod: -1, collation: unsafe { pg_sys::get_typcollation(oid) } }
    }

    /// `type_name` is parsed as a type and nothing else.
    pub fn of_type(name: &str, type_name: &str) -> Self {
        let (oid, typmod) = parse_type(&c_string(type_name));
        Self { typmod, ..Self::new(name, oid) }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// As SQL, good under any search_path.
    pub fn type_name(&self) -> String {
        let flags = pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY;
        // SAFETY: a catalog look-up that gives a C string.
        let name = unsafe { from_c_string(pg_sys::format_type_extended(self.oid, self.typmod, flags as u16)) };
        name.map(|name| name.trim_start_matches("pg_catalog.").into()).expect("every type has a name")
    }

    /// As SQL, if the type has one.
    pub fn collation_name(&self) -> Option<String> {
        let collation = Some(self.collation).filter(|&collation| collation != Oid::INVALID)?;
        // SAFETY: a catalog look-up that gives a C string.
        unsafe { from_c_string(pg_sys::generate_collation_name(collation)) }
    }

    /// The column with a domain's underlying type in place of the domain.
    pub fn base(&self) -> Self {
        let mut typmod = self.typmod;
        // SAFETY: a catalog look-up.
        let oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.oid, &mut typmod) };
        Self { oid, typmod, ..self.clone() }
    }

    /// The same, with no length or precision.
    pub fn bare(&self) -> Self {
        Self { typmod: -1, ..self.base() }
    }

    pub fn is_string(&self) -> bool {
        self.category() == b'S'
    }

    /// As `pg_type.typcategory`.
    pub(super) fn category(&self) -> u8 {
        let (mut category, mut preferred) = (0, false);
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_type_category_preferred(self.oid, &mut category, &mut preferred) };
        category as u8
    }

    /// Whether a stored value has OIDs in it that a restore changes: it is of a user's enum, row, range or array type.
    pub fn holds_oids(&self) -> bool {
        let base = self.base().oid;
        // SAFETY: catalog look-ups.
        base.to_u32() >= pg_sys::FirstNormalObjectId
            && unsafe { pg_sys::get_typtype(base) as u8 != b'b' || pg_sys::get_element_type(base) != Oid::INVALID }
    }

    pub fn is_time(&self) -> bool {
        matches!(self.base().oid, oid::DATE | oid::TIMESTAMP | oid::TIMESTAMPTZ)
    }

    /// Whether its values are in the order of their `Val::int`.
    pub fn is_counted(&self) -> bool {
        self.is_time() || matches!(self.base().oid, oid::INT2 | oid::INT4 | oid::INT8)
    }

    /// Whether two values are equal only if they are stored alike.
    pub fn equals_bytewise(&self) -> bool {
        let base = self.base();
        match base.oid {
            // SAFETY: a catalog look-up.
            oid::TEXT | oid::VARCHAR => unsafe { pg_sys::get_collation_isdeterministic(self.collation) },
            oid::NUMERIC => base.typmod >= 0,
            oid::BOOL | oid::INT2 | oid::INT4 | oid::INT8 | oid::UUID | oid::BYTEA | oid::TIME => true,
            _ => self.is_time(),
        }
    }

    /// The schema of the type's own `=`, `<` and `>`, as SQL. `None` if it has no order.
    pub fn operator_schema(&self) -> Option<String> {
        // SAFETY: catalog look-ups. An entry of the type cache is never freed.
        unsafe {
            let less = (*pg_sys::lookup_type_cache(self.base().oid, pg_sys::TYPECACHE_LT_OPR as i32)).lt_opr;
            if less == Oid::INVALID {
                return None;
            }
            let schema = pg_sys::get_namespace_name(pg_sys::get_func_namespace(pg_sys::get_opcode(less)));
            from_c_string(pg_sys::quote_identifier(schema))
        }
    }
}

/// A partition has the columns of its parent, but may number them otherwise.
pub fn column_number(table: Oid, name: &str) -> i16 {
    // SAFETY: a catalog look-up.
    let number = unsafe { pg_sys::get_attnum(table, c_string(name).as_ptr()) };
    assert!(number > 0, "a partition has each column of its parent");
    number
}

pub fn quote_if_needed(name: &str) -> String {
    let name = c_string(name);
    // SAFETY: gives its argument, or a new C string.
    unsafe { from_c_string(pg_sys::quote_identifier(name.as_ptr())) }.expect("never null")
}

/// # Safety
/// `desc` is a valid descriptor.
pub(super) unsafe fn columns_of(desc: pg_sys::TupleDesc) -> Vec<Column> {
    // SAFETY: the caller's promise; a name ends in NUL.
    unsafe {
        let column = |a: &pg_sys::FormData_pg_attribute| Column {
            name: from_c_string(a.attname.data.as_ptr()).unwrap_or_default(),
            oid: a.atttypid,
            typmod: a.atttypmod,
            collation: a.attcollation,
        };
        attributes(desc).iter().filter(|a| !a.attisdropped).map(column).collect()
    }
}

/// A type's input and output functions.
pub struct Codec {
    functions: *mut [pg_sys::FmgrInfo; 2],
    io_param: Oid,
    typmod: i32,
    len: i16,
    by_value: bool,
    scratch: Memory,
    _memory: Memory,
}

impl Codec {
    pub fn new(column: &Column) -> Self {
        let memory = Memory::new();
        let (mut input, mut output, mut io_param) = (Oid::INVALID, Oid::INVALID, Oid::INVALID);
        let (mut len, mut by_value, mut is_varlena) = (0, false, false);
        // SAFETY: catalog look-ups, which fill a zeroed allocation that lasts as long as `memory`.
        let functions = memory.run(|| unsafe {
            pg_sys::getTypeInputInfo(column.oid, &mut input, &mut io_param);
            pg_sys::getTypeOutputInfo(column.oid, &mut output, &mut is_varlena);
            pg_sys::get_typlenbyval(column.oid, &mut len, &mut by_value);
            let functions = pg_sys::palloc0(size_of::<[pg_sys::FmgrInfo; 2]>()).cast::<[pg_sys::FmgrInfo; 2]>();
            pg_sys::fmgr_info(input, &raw mut (*functions)[0]);
            pg_sys::fmgr_info(output, &raw mut (*functions)[1]);
            functions
        });
        Self { functions, io_param, typmod: column.typmod, len, by_value, scratch: Memory::new(), _memory: memory }
    }

    /// Raises the type's own error for text that it does not take. A domain may not take NULL either.
    pub fn input(&self, text: Option<&str>, into: &mut Block, at: usize) {
        let text = text.map(c_string);
        let start = text.as_ref().map_or(std::ptr::null_mut(), |text| text.as_ptr().cast_mut());
        // SAFETY: the function gives a value of this type, which is copied before its memory is freed.
        self.scratch.scratch(|| unsafe {
            let function = &raw mut (*self.functions)[0];
            let datum = pg_sys::InputFunctionCall(function, start, self.io_param, self.typmod);
            into.set(at, if start.is_null() { Val::NULL } else { Val::from_datum(datum, self.len, self.by_value) });
        })
    }

    /// `val` is of this type.
    pub fn output(&self, val: Val) -> Option<String> {
        if val.is_null() {
            return None;
        }
        assert_eq!(val.is_word(), self.by_value, "a value of another type");
        // SAFETY: the function takes a value of this type, and gives a C string.
        self.scratch.scratch(|| unsafe {
            from_c_string(pg_sys::OutputFunctionCall(&raw mut (*self.functions)[1], val.datum()))
        })
    }
}
