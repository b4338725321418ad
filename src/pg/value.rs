//! Values in PostgreSQL's own form, and text in the database's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::{alloc, slice};

use bumpalo::Bump;
use pgrx::{pg_sys, varlena};

/// 2000-01-01 in microseconds since 1970.
const EPOCH: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Null,
    Word,
    /// `word` points at `len` bytes.
    Fixed,
    /// `word` points at a header of `header` bytes, which `len` bytes follow. Never compressed or out of line.
    Varlena,
}

/// A datum that knows its size.
#[derive(Clone, Copy)]
pub struct Val<'a> {
    word: usize,
    len: u32,
    header: u8,
    form: Form,
    borrows: PhantomData<&'a [u8]>,
}

impl<'a> Val<'a> {
    pub const NULL: Val<'static> = Val { word: 0, len: 0, header: 0, form: Form::Null, borrows: PhantomData };

    /// A value of any type that is passed by value. A narrower one is sign-extended, as PostgreSQL does it.
    #[inline]
    pub const fn word(word: i64) -> Self {
        Val { word: word as usize, form: Form::Word, ..Val::NULL }
    }

    /// A value of a type of fixed length that is passed by reference.
    pub fn fixed(bytes: &'a [u8]) -> Self {
        Val { word: bytes.as_ptr() as usize, len: bytes.len() as u32, form: Form::Fixed, ..Val::NULL }
    }

    /// A `timestamptz`.
    pub fn time(time: chrono::DateTime<chrono::Utc>) -> Self {
        Val::word(time.timestamp_micros() - EPOCH)
    }

    /// For a finite `timestamptz`.
    pub fn as_time(self) -> chrono::DateTime<chrono::Utc> {
        chrono::DateTime::from_timestamp_micros(self.int().saturating_add(EPOCH)).unwrap_or_default()
    }

    /// # Safety
    /// `datum` is a value of a type with that length and way of passing, and lasts for `'a`, as does the current
    /// memory context.
    #[inline]
    pub(super) unsafe fn from_datum(datum: pg_sys::Datum, type_len: i16, by_value: bool) -> Self {
        let word = datum.value();
        // SAFETY: the caller's promise.
        unsafe {
            match type_len {
                2 if by_value => Val::word(word as i16 as i64),
                4 if by_value => Val::word(word as i32 as i64),
                1 if by_value => Val::word(word as i8 as i64),
                _ if by_value => Val::word(word as i64),
                -1 => {
                    let mut flat = datum.cast_mut_ptr::<pg_sys::varlena>();
                    if varlena::varatt_is_1b_e(flat) || varlena::varatt_is_4b_c(flat) {
                        flat = pg_sys::pg_detoast_datum_packed(flat);
                    }
                    let (header, size) = match varlena::varatt_is_1b(flat) {
                        true => (1, varlena::varsize_1b(flat)),
                        false => (4, varlena::varsize_4b(flat)),
                    };
                    Val {
                        word: flat as usize,
                        len: size as u32 - header as u32,
                        header,
                        form: Form::Varlena,
                        ..Val::NULL
                    }
                }
                -2 => Val { word, len: libc::strlen(datum.cast_mut_ptr()) as u32 + 1, form: Form::Fixed, ..Val::NULL },
                _ => Val { word, len: type_len as u32, form: Form::Fixed, ..Val::NULL },
            }
        }
    }

    #[inline]
    pub(super) fn datum(self) -> pg_sys::Datum {
        self.word.into()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.form == Form::Null
    }

    #[inline]
    pub fn is_word(self) -> bool {
        self.form == Form::Word
    }

    /// 0 for NULL.
    #[inline]
    pub fn int(self) -> i64 {
        self.word as i64
    }

    #[inline]
    pub fn is_true(self) -> bool {
        self.word != 0
    }

    /// The content of a value that is passed by reference; nothing for any other.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self.form {
            Form::Null | Form::Word => &[],
            // SAFETY: see `Form`.
            _ => unsafe { slice::from_raw_parts((self.word + self.header as usize) as *const u8, self.len as usize) },
        }
    }

    /// For a value of type `text`.
    pub fn text(self) -> Option<Cow<'a, str>> {
        (!self.is_null()).then(|| from_server(self.bytes()))
    }

    /// Appends bytes that two values of one type share only if they are stored alike.
    #[inline]
    pub fn write_image(self, image: &mut Vec<u8>) {
        match self.form {
            Form::Null => image.push(0),
            Form::Word => {
                let mut tagged = [1; 9];
                tagged[1..].copy_from_slice(&self.int().to_le_bytes());
                image.extend_from_slice(&tagged);
            }
            Form::Fixed | Form::Varlena => {
                let mut tagged = [2; 5];
                tagged[1..].copy_from_slice(&self.len.to_le_bytes());
                image.extend_from_slice(&tagged);
                image.extend_from_slice(self.bytes());
            }
        }
    }
}

/// Empties a row and keeps its room, for values that borrow from somewhere else.
#[inline]
pub fn recycle<'a>(mut row: Vec<Val>) -> Vec<Val<'a>> {
    row.clear();
    row.into_iter().map(|_| Val::NULL).collect()
}

/// Values that own their bytes. It never calls PostgreSQL, except in `set_text`, so any thread may fill one.
#[derive(Default)]
pub struct Block {
    arena: Bump,
    vals: Vec<Val<'static>>,
}

impl Block {
    /// Makes it hold `count` NULLs.
    pub fn reset(&mut self, count: usize) {
        self.vals.clear();
        self.vals.resize(count, Val::NULL);
        self.arena.reset();
    }

    #[inline]
    pub fn vals(&self) -> &[Val<'_>] {
        &self.vals
    }

    /// Copies `val`.
    #[inline]
    pub fn set(&mut self, at: usize, val: Val) {
        match val.form {
            Form::Null => self.vals[at] = Val::NULL,
            Form::Word => self.vals[at] = Val::word(val.int()),
            Form::Fixed => self.set_fixed(at, val.bytes()),
            Form::Varlena => self.set_varlena(at, val.bytes()),
        }
    }

    #[inline]
    pub fn set_fixed(&mut self, at: usize, bytes: &[u8]) {
        self.vals[at] = self.store(Form::Fixed, 0, bytes);
    }

    #[inline]
    pub fn set_varlena(&mut self, at: usize, bytes: &[u8]) {
        let val = self.store(Form::Varlena, 4, bytes);
        // SAFETY: `store` left four aligned bytes for the header.
        unsafe { varlena::set_varsize_4b(val.word as *mut _, val.len as i32 + 4) };
        self.vals[at] = val;
    }

    pub fn set_text(&mut self, at: usize, text: &str) {
        self.set_varlena(at, &to_server(text));
    }

    #[inline]
    fn store(&mut self, form: Form, header: u8, bytes: &[u8]) -> Val<'static> {
        assert!(bytes.len() < (1 << 30) - 4, "a value of a gigabyte or more");
        let layout = alloc::Layout::from_size_align(header as usize + bytes.len(), 8).expect("a small size");
        let start = self.arena.alloc_layout(layout).as_ptr();
        // SAFETY: the allocation has room for header and bytes. It stays in place until `reset` forgets the value.
        unsafe { start.add(header as usize).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Val { word: start as usize, len: bytes.len() as u32, header, form, borrows: PhantomData }
    }
}

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// Whether UTF-8 goes into the database as it is.
pub fn is_utf8_database() -> bool {
    // SAFETY: reads a variable.
    matches!(unsafe { pg_sys::GetDatabaseEncoding() } as u32, pg_sys::pg_enc::PG_UTF8 | pg_sys::pg_enc::PG_SQL_ASCII)
}

type Recode = unsafe fn(*const c_char, i32, i32) -> *mut c_char;

fn recode(bytes: &[u8], with: Recode) -> Cow<'_, [u8]> {
    if bytes.is_ascii() || is_utf8_database() {
        return bytes.into();
    }
    // SAFETY: both functions take a length, and give either their argument or a new C string.
    unsafe {
        let recoded = with(bytes.as_ptr().cast(), bytes.len() as i32, UTF8);
        if recoded.cast_const() == bytes.as_ptr().cast() {
            return bytes.into();
        }
        let owned = CStr::from_ptr(recoded).to_bytes().to_vec();
        pg_sys::pfree(recoded.cast());
        owned.into()
    }
}

fn to_server(text: &str) -> Cow<'_, [u8]> {
    recode(text.as_bytes(), pg_sys::pg_any_to_server)
}

fn from_server(bytes: &[u8]) -> Cow<'_, str> {
    match recode(bytes, pg_sys::pg_server_to_any) {
        Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

/// In the database's encoding. Sources refuse NUL, so one can only stand in a message, which can do without it.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(to_server(text)).unwrap_or_else(|_| c_string(&text.replace('\0', "")))
}

/// # Safety
/// `text` is null, or a C string in the database's encoding.
pub(super) unsafe fn from_c_string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| from_server(unsafe { CStr::from_ptr(text) }.to_bytes()).into_owned())
}
