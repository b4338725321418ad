//! Splits text into records and fields. It finds the bytes that matter 64 at a time, and visits only those.

use wide::u8x16;

use crate::format::Kind;
use crate::format::batch::Span;

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    /// Not empty, and with no quote or line end in it.
    pub delimiter: String,
    pub quote: Option<u8>,
    /// A record with more fields is not split to its end.
    pub max_fields: usize,
    /// Of each field that is not NULL.
    pub kind: Kind,
    /// A space follows each delimiter, and is no part of the field.
    pub spaced: bool,
}

/// Why there is no next record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    End,
    /// The text ends inside a quoted field, which opens at this offset.
    Unclosed(usize),
    /// The field that opens at this offset goes on after its closing quote.
    Overrun(usize),
    TooWide,
}

/// The offsets of delimiters, quotes and line ends, in order.
struct Marks<'a> {
    bytes: &'a [u8],
    wanted: [u8x16; 4],
    /// Where the next block starts.
    next: usize,
    /// What is left of the block before it.
    bits: u64,
}

impl Marks<'_> {
    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            let rest = self.bytes.get(self.next..)?;
            self.bits = match rest.first_chunk() {
                Some(block) => self.find(block),
                None => self.find_in_tail(rest),
            };
            self.next += 64;
        }
        let at = self.next - 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }

    #[inline(always)]
    fn find(&self, block: &[u8; 64]) -> u64 {
        let [a, b, c, d] = self.wanted;
        block.as_chunks::<16>().0.iter().enumerate().fold(0, |bits, (lane, bytes)| {
            let bytes = u8x16::from(*bytes);
            let found = bytes.simd_eq(a) | bytes.simd_eq(b) | bytes.simd_eq(c) | bytes.simd_eq(d);
            bits | u64::from(found.to_bitmask() as u16) << (16 * lane)
        })
    }

    #[cold]
    fn find_in_tail(&self, tail: &[u8]) -> u64 {
        let mut block = [0; 64];
        block[..tail.len()].copy_from_slice(tail);
        self.find(&block)
    }

    #[inline(always)]
    fn skip_to(&mut self, at: usize) {
        match at.checked_sub(self.next) {
            Some(_) => (self.next, self.bits) = (at, 0),
            None => self.bits &= u64::MAX << (at + 64 - self.next),
        }
    }
}

pub(super) struct Splitter<'a> {
    dialect: &'a Dialect,
    marks: Marks<'a>,
    /// The length of the records split so far, and their lines.
    pub used: usize,
    pub lines: u64,
    /// Some field of the latest record has doubled quotes in it.
    pub doubled: bool,
}

impl<'a> Splitter<'a> {
    /// `text` starts with a record, and ends with a whole line end.
    pub fn new(text: &'a str, dialect: &'a Dialect) -> Self {
        let wanted = [dialect.delimiter.as_bytes()[0], dialect.quote.unwrap_or(b'\n'), b'\n', b'\r'].map(u8x16::splat);

        let marks = Marks { bytes: text.as_bytes(), wanted, next: 0, bits: 0 };
        Splitter { dialect, marks, used: 0, lines: 0, doubled: false }
    }

    /// Adds the fields of the next record to `cells`, with their doubled quotes as they are. After a `Stop`, the splitter
    /// is spent, and `cells` may end in part of a record.
    #[inline(always)]
    pub fn record(&mut self, cells: &mut Vec<Span>) -> Result<(), Stop> {
        let bytes = self.marks.bytes;
        let delimiter = self.dialect.delimiter.as_bytes();
        let kind = self.dialect.kind;
        let lead = delimiter[0];
        let most = cells.len() + self.dialect.max_fields;
        let bare = |start, end| Span::new(start, end, if start == end { Kind::Null } else { kind });
        let (mut start, mut lines) = (self.used, 1);
        self.doubled = false;
        let end = loop {
            let at = self.marks.next().ok_or(Stop::End)?;
            let byte = bytes[at];
            if byte == lead && delimiter.len() == 1 {
                cells.push(bare(start, at));
                start = at + 1;
            } else if byte == b'\n' || byte == b'\r' {
                cells.push(bare(start, at));
                break at;
            } else if byte == lead {
                if bytes[at..].starts_with(delimiter) {
                    cells.push(bare(start, at));
                    start = at + delimiter.len();
                    self.marks.skip_to(start);
                }
            } else if bytes[start..at].iter().rev().all(|byte| *byte == b' ') {
                let close = self.closing_quote(at, &mut lines)?;
                cells.push(Span::new(at + 1, close, kind));
                let mut after = close + 1;
                while bytes[after] == b' ' && lead != b' ' {
                    after += 1;
                }
                if matches!(bytes[after], b'\n' | b'\r') {
                    self.marks.skip_to(after + 1);
                    break after;
                }
                if bytes[after] != lead || (delimiter.len() > 1 && !bytes[after..].starts_with(delimiter)) {
                    return Err(Stop::Overrun(at));
                }
                start = after + delimiter.len();
                self.marks.skip_to(start);
            }
            if cells.len() > most {
                return Err(Stop::TooWide);
            }
        };
        self.used = end + 1;
        if bytes[end] == b'\r' && bytes.get(end + 1) == Some(&b'\n') {
            self.marks.next();
            self.used += 1;
        }
        self.lines += lines;
        Ok(())
    }

    #[inline(always)]
    fn closing_quote(&mut self, open: usize, lines: &mut u64) -> Result<usize, Stop> {
        let bytes = self.marks.bytes;
        let quote = bytes[open];
        loop {
            let at = self.marks.next().ok_or(Stop::Unclosed(open))?;
            let (byte, following) = (bytes[at], bytes.get(at + 1).copied());
            if byte != quote {
                *lines += u64::from(byte == b'\n' || (byte == b'\r' && following != Some(b'\n')));
            } else if following == Some(quote) {
                self.marks.next();
                self.doubled = true;
            } else {
                return Ok(at);
            }
        }
    }
}

impl Dialect {
    /// Whether this field of `text` is in quotes and has doubled ones inside.
    #[inline]
    pub fn is_escaped(&self, span: Span, text: &str) -> bool {
        let before = (span.start as usize).checked_sub(1).map(|at| text.as_bytes()[at]);
        self.quote.is_some_and(|quote| before == Some(quote) && span.of(text).as_bytes().contains(&quote))
    }

    /// Adds the inside of a quoted field to `out`, with each doubled quote made single.
    pub fn unescape(&self, field: &str, out: &mut String) {
        let mut from = 0;
        for at in memchr::memchr_iter(self.quote.unwrap_or(0), field.as_bytes()).step_by(2) {
            out.push_str(&field[from..at]);
            from = at + 1;
        }
        out.push_str(&field[from..]);
    }
}
