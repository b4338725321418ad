//! A type's hash function: values that are equal hash alike.

use std::hash::{BuildHasher, RandomState};

use pgrx::pg_sys::{self, Oid};

use super::memory::Memory;
use super::{Block, Column, Val, oid};

pub struct TypeHash {
    function: *mut pg_sys::FmgrInfo,
    collation: Oid,
    seed: u64,
    is_numeric: bool,
    /// Whether values that differ hash alike only by chance. Those of a type with parts, such as `jsonb`, may do so always.
    pub tells_apart: bool,
    ignores_case: bool,
    /// The further arguments of `regexp_replace`, if space is ignored.
    spaceless: Option<Block>,
    scratch: Memory,
}

impl TypeHash {
    pub fn new(column: &Column) -> Option<Self> {
        // SAFETY: an entry of the type cache is never freed.
        unsafe {
            let entry = pg_sys::lookup_type_cache(column.base().oid, pg_sys::TYPECACHE_HASH_EXTENDED_PROC_FINFO as i32);
            let (function, collation) = (&raw mut (*entry).hash_extended_proc_finfo, column.collation);
            ((*function).fn_oid != Oid::INVALID).then(|| Self {
                function,
                collation,
                seed: RandomState::new().hash_one(0),
                is_numeric: column.base().oid == oid::NUMERIC,
                // Strings, numbers, enums and network addresses.
                tells_apart: b"SNEI".contains(&column.category()),
                ignores_case: false,
                spaceless: None,
                scratch: Memory::new(),
            })
        }
    }

    /// Hashes text by the same functions as `etl._key_expression` compares it.
    pub fn ignoring(column: &Column, case: bool, space: bool) -> Option<Self> {
        let mut arguments = Block::default();
        arguments.reset(3);
        [r"\s+", "", "g"].iter().enumerate().for_each(|(at, text)| arguments.set_text(at, text));
        let exact = Self::new(column).filter(|_| matches!(column.base().oid, oid::TEXT | oid::VARCHAR))?;
        Some(Self { ignores_case: case, spaceless: space.then_some(arguments), ..exact })
    }

    /// `val` is of this type.
    pub fn hash(&self, val: Val) -> Val<'static> {
        if val.is_null() {
            return Val::NULL;
        }
        let spaceless = self.spaceless.as_ref().filter(|_| !val.bytes().iter().all(u8::is_ascii_graphic));
        // SAFETY: the first two functions take and give text. The last takes a value of this type and a seed, and gives
        // a bigint.
        let hash = self.scratch.scratch(|| unsafe {
            let mut datum = val.datum();
            if let Some([pattern, nothing, flags]) = spaceless.map(Block::vals) {
                let replace = pg_sys::F_REGEXP_REPLACE_TEXT_TEXT_TEXT_TEXT.into();
                let (pattern, nothing, flags) = (pattern.datum(), nothing.datum(), flags.datum());
                datum = pg_sys::OidFunctionCall4Coll(replace, self.collation, datum, pattern, nothing, flags);
            }
            if self.ignores_case {
                datum = pg_sys::OidFunctionCall1Coll(pg_sys::F_LOWER_TEXT.into(), self.collation, datum);
            }
            pg_sys::FunctionCall2Coll(self.function, self.collation, datum, self.seed.into())
        });
        Val::word(hash.value() as i64 ^ if self.is_numeric { sign(val) << 32 } else { 0 })
    }
}

/// What the hash of `numeric` leaves out: its sign, and which of NaN and the infinities it is.
fn sign(numeric: Val) -> i64 {
    let header = i64::from(u16::from_ne_bytes(*numeric.bytes().first_chunk().expect("a numeric has a header")));
    match header >> 14 {
        long @ (0 | 1) => long,
        2 => header >> 13 & 1,
        _ => header,
    }
}
