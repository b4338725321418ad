//! Values in PostgreSQL's own form, and text in the database's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::{alloc, slice};

use bumpalo::Bump;
use pgrx::{pg_sys, varlena};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// 2000-01-01 in microseconds since 1970.
const EPOCH: i64 = 946_684_800_000_000;

// What `Val::word` is: nothing, the value itself, or the address of a value that has no header or a header of that many
// bytes. Such a value is never compressed or out of line.
const FIXED: u8 = 0;
const SHORT: u8 = 1;
const LONG: u8 = 4;
const WORD: u8 = 8;
const NULL: u8 = 9;

/// A datum that knows its size. Two whole words, so that it travels in registers.
#[derive(Clone, Copy)]
pub struct Val<'a> {
    word: usize,
    /// The length of the content, and in the lowest byte the form.
    shape: usize,
    borrows: PhantomData<&'a [u8]>,
}

impl<'a> Val<'a> {
    pub const NULL: Val<'static> = Val::new(0, NULL, 0);

    #[inline]
    const fn new(word: usize, form: u8, len: usize) -> Self {
        Val { word, shape: len << 8 | form as usize, borrows: PhantomData }
    }

    #[inline]
    fn form(self) -> u8 {
        self.shape as u8
    }

    /// A value of any type that is passed by value. A narrower one is sign-extended, as PostgreSQL does it.
    #[inline]
    pub const fn word(word: i64) -> Self {
        Val::new(word as usize, WORD, 0)
    }

    /// A value of a type of fixed length that is passed by reference.
    pub fn fixed(bytes: &'a [u8]) -> Self {
        Val::new(bytes.as_ptr() as usize, FIXED, bytes.len())
    }

    pub fn oid(oid: pg_sys::Oid) -> Self {
        Val::word(i64::from(oid.to_u32() as i32))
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
    #[inline(always)]
    pub(super) unsafe fn from_datum(datum: pg_sys::Datum, type_len: i16, by_value: bool) -> Self {
        let (word, start) = (datum.value(), datum.cast_mut_ptr::<pg_sys::varlena>());
        // SAFETY: the caller's promise.
        unsafe {
            match type_len {
                1..=8 if by_value => Val::word((word as i64) << (64 - 8 * type_len) >> (64 - 8 * type_len)),
                -1 if varlena::varatt_is_1b_e(start) || varlena::varatt_is_4b_c(start) => Self::flat(detoast(start)),
                -1 => Self::flat(start),
                -2 => Val::new(word, FIXED, libc::strlen(start.cast()) + 1),
                _ => Val::new(word, FIXED, type_len as usize),
            }
        }
    }

    /// # Safety
    /// `start` is a value with a header, neither compressed nor out of line.
    #[inline(always)]
    unsafe fn flat(start: *mut pg_sys::varlena) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match varlena::varatt_is_1b(start) {
                true => Val::new(start as usize, SHORT, varlena::varsize_1b(start) - 1),
                false => Val::new(start as usize, LONG, varlena::varsize_4b(start) - 4),
            }
        }
    }

    #[inline]
    pub(super) fn datum(self) -> pg_sys::Datum {
        self.word.into()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.form() == NULL
    }

    #[inline]
    pub fn is_word(self) -> bool {
        self.form() == WORD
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
        match self.form() {
            NULL | WORD => &[],
            // SAFETY: that many bytes follow the header.
            header => unsafe { slice::from_raw_parts((self.word + header as usize) as *const u8, self.shape >> 8) },
        }
    }

    /// The length of `bytes`.
    #[inline]
    pub fn size(self) -> usize {
        self.shape >> 8
    }

    /// For a value of type `text`.
    pub fn text(self) -> Option<Cow<'a, str>> {
        (!self.is_null()).then(|| from_server(self.bytes()))
    }

    /// Whether its content is text in the database's encoding, with no NUL.
    pub fn is_valid_text(self) -> bool {
        let bytes = self.bytes();
        // SAFETY: the function reads that many bytes, and is told to raise no error.
        bytes.iter().all(|byte| matches!(byte, 1..=127))
            || unsafe { pg_sys::pg_verifymbstr(bytes.as_ptr().cast(), bytes.len() as i32, true) }
    }

    /// Whether two values of one type are stored alike.
    #[inline]
    pub fn is_same(self, other: Val) -> bool {
        match (self.form(), other.form()) {
            (NULL | WORD, _) | (_, NULL | WORD) => (self.word, self.shape) == (other.word, other.shape),
            _ => self.bytes() == other.bytes(),
        }
    }

    /// The same for two values that are stored alike, on any server.
    #[inline(always)]
    pub fn hash(self, seed: u64) -> u64 {
        match self.form() {
            NULL => seed,
            WORD => xxh3_64_with_seed(&self.int().to_le_bytes(), seed),
            _ => xxh3_64_with_seed(self.bytes(), seed),
        }
    }
}

/// # Safety
/// `start` is a value with a header.
#[cold]
#[inline(never)]
unsafe fn detoast(start: *mut pg_sys::varlena) -> *mut pg_sys::varlena {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::pg_detoast_datum_packed(start) }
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

    /// Reads through its memory in order. What another core wrote comes over several times faster that way than value
    /// by value.
    pub fn fetch_from_other_core(&mut self) {
        for chunk in self.arena.iter_allocated_chunks() {
            // SAFETY: a byte that may be uninitialized is read as such.
            chunk.iter().step_by(64).for_each(|byte| unsafe { _ = std::ptr::read_volatile(byte) });
        }
        std::hint::black_box(self.vals.iter().step_by(4).fold(0, |sum, val| sum ^ val.word));
    }

    /// Copies `val`.
    #[inline]
    pub fn set(&mut self, at: usize, val: Val) {
        match val.form() {
            NULL | WORD => self.vals[at] = Val::new(val.word, val.form(), 0),
            FIXED => self.set_fixed(at, val.bytes()),
            _ => self.set_varlena(at, val.bytes()),
        }
    }

    pub fn repeat(&mut self, from: usize, at: usize) {
        self.vals[at] = self.vals[from];
    }

    #[inline]
    pub fn set_fixed(&mut self, at: usize, bytes: &[u8]) {
        self.vals[at] = self.store(FIXED, bytes);
    }

    #[inline(always)]
    pub fn set_varlena(&mut self, at: usize, bytes: &[u8]) {
        let val = self.store(LONG, bytes);
        // SAFETY: `store` left four aligned bytes for the header.
        unsafe { varlena::set_varsize_4b(val.word as *mut _, bytes.len() as i32 + 4) };
        self.vals[at] = val;
    }

    pub fn set_text(&mut self, at: usize, text: &str) {
        self.set_varlena(at, &to_server(text));
    }

    #[inline(always)]
    fn store(&mut self, header: u8, bytes: &[u8]) -> Val<'static> {
        assert!(bytes.len() < (1 << 30) - 4, "a value of a gigabyte or more");
        let layout = alloc::Layout::from_size_align(header as usize + bytes.len(), 8).expect("a small size");
        let start = self.arena.alloc_layout(layout).as_ptr();
        // SAFETY: the allocation has room for header and bytes. It stays in place until `reset` forgets the value.
        unsafe { start.add(header as usize).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Val::new(start as usize, header, bytes.len())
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
