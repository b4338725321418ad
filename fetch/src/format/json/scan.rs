//! Checks the syntax of JSON and finds where its values lie, without building any. Numbers are never converted.

use wide::u8x16;

use crate::format::Kind;
use crate::format::batch::Span;

/// Why a value could not be scanned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    /// The text ends first.
    Cut,
    /// The scanner is at something other than this.
    Expected(&'static str),
    TooDeep,
}

pub(super) type Scan<T> = Result<T, Stop>;

/// A value, or the inside of a string.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub span: Span,
    /// It is a string with a backslash in it.
    pub escaped: bool,
}

impl Token {
    /// A string, with its quotes.
    pub fn quoted(self, text: &str) -> &str {
        &text[self.span.start as usize - 1..=self.span.end as usize]
    }

    /// Adds the string's characters to `out`. `None` if PostgreSQL's text cannot hold them.
    pub fn unescape(self, text: &str, out: &mut String) -> Option<()> {
        let plain = serde_json::from_str::<String>(self.quoted(text)).ok().filter(|plain| !plain.contains('\0'))?;
        out.push_str(&plain);
        Some(())
    }

    #[inline]
    pub fn string(self, text: &str) -> Option<std::borrow::Cow<'_, str>> {
        if !self.escaped {
            return Some(self.span.of(text).into());
        }
        let mut plain = String::new();
        self.unescape(text, &mut plain).map(|()| plain.into())
    }
}

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
    /// The line ends passed.
    pub lines: u64,
    /// A line end is no blank, as in JSON Lines.
    pub one_line: bool,
    max_depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, max_depth: usize) -> Self {
        Scanner { bytes: text.as_bytes(), at: 0, lines: 0, one_line: false, max_depth }
    }

    #[inline(always)]
    fn byte(&self) -> Scan<u8> {
        self.bytes.get(self.at).copied().ok_or(Stop::Cut)
    }

    /// Passes over blanks, and gives the byte after them.
    #[inline(always)]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            match self.byte()? {
                byte @ b'!'.. => return Ok(byte),
                b' ' | b'\t' => {}
                b'\n' if !self.one_line => self.lines += 1,
                b'\r' if !self.one_line => {
                    self.lines += u64::from(*self.bytes.get(self.at + 1).ok_or(Stop::Cut)? != b'\n')
                }
                byte => return Ok(byte),
            }
            self.at += 1;
        }
    }

    /// Takes `byte` if it comes next.
    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> Scan<bool> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    /// Goes to the next item of the array or object that `close` ends, or else past its end.
    #[inline(always)]
    pub fn next_item(&mut self, close: u8, is_first: bool) -> Scan<bool> {
        if !is_first && self.eat(b',')? {
            return Ok(true);
        }
        match self.eat(close)? {
            true => Ok(false),
            false if is_first => Ok(true),
            false => Err(Stop::Expected(if close == b'}' { "a comma or }" } else { "a comma or ]" })),
        }
    }

    /// Takes a member's name and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Scan<Token> {
        if self.peek()? != b'"' {
            return Err(Stop::Expected("a name in double quotes"));
        }
        let key = self.string()?;
        if self.eat(b':')? { Ok(key) } else { Err(Stop::Expected("a colon")) }
    }

    /// Takes an object, and calls `each` with each member's name and value.
    #[inline(always)]
    pub fn members(&mut self, mut each: impl FnMut(Token, Token)) -> Scan<()> {
        self.at += 1;
        let mut is_first = true;
        while self.next_item(b'}', is_first)? {
            is_first = false;
            let key = self.key()?;
            each(key, self.value()?);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn value(&mut self) -> Scan<Token> {
        match self.peek()? {
            b'{' | b'[' => self.nested(),
            first => self.scalar(first),
        }
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Scan<Token> {
        let start = self.at;
        let kind = match first {
            b'"' => return self.string(),
            b'-' | b'0'..=b'9' => self.number().map(|()| Kind::Number),
            b't' => self.word(b"true").map(|()| Kind::Bool),
            b'f' => self.word(b"false").map(|()| Kind::Bool),
            _ => self.word(b"null").map(|()| Kind::Null),
        }?;
        Ok(Token { span: Span::new(start, if kind == Kind::Null { start } else { self.at }, kind), escaped: false })
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Scan<()> {
        let rest = &self.bytes[self.at..];
        if !rest.starts_with(word) {
            return Err(if word.starts_with(rest) { Stop::Cut } else { Stop::Expected("a value") });
        }
        self.at += word.len();
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Scan<()> {
        self.at += usize::from(self.byte()? == b'-');
        match self.byte()? {
            b'0' => self.at += 1,
            _ => self.digits()?,
        }
        if self.byte()? == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte()?, b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Scan<()> {
        let start = self.at;
        while self.byte()?.is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(Stop::Expected("a digit")) }
    }

    #[inline(always)]
    fn string(&mut self) -> Scan<Token> {
        self.at += 1;
        let (start, mut escaped) = (self.at, false);
        loop {
            while let Some(block) = self.bytes[self.at..].first_chunk::<16>() {
                let block = u8x16::from(*block);
                let controls = block.min(u8x16::splat(0x1f)).simd_eq(block);
                let found =
                    (block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')) | controls).to_bitmask();
                if found != 0 {
                    self.at += found.trailing_zeros() as usize;
                    break;
                }
                self.at += 16;
            }
            match self.byte()? {
                b'"' => break,
                b'\\' => escaped = self.escape().map(|()| true)?,
                ..0x20 => return Err(Stop::Expected("a closing quote")),
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Ok(Token { span: Span::new(start, self.at - 1, Kind::Text), escaped })
    }

    fn escape(&mut self) -> Scan<()> {
        self.at += 1;
        let hex_digits = match self.byte()? {
            b'u' => 4,
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 0,
            _ => return Err(Stop::Expected("an escape after the backslash")),
        };
        self.at += 1;
        for _ in 0..hex_digits {
            if !self.byte()?.is_ascii_hexdigit() {
                return Err(Stop::Expected("a hexadecimal digit"));
            }
            self.at += 1;
        }
        Ok(())
    }

    /// Takes an array or object. It keeps its own stack, so no depth can overflow the thread's.
    fn nested(&mut self) -> Scan<Token> {
        let start = self.at;
        let mut closers = Vec::new();
        loop {
            let first = self.peek()?;
            let mut is_first = matches!(first, b'{' | b'[');
            if !is_first {
                self.scalar(first)?;
            } else if closers.len() < self.max_depth {
                closers.push(if first == b'{' { b'}' } else { b']' });
                self.at += 1;
            } else {
                return Err(Stop::TooDeep);
            }
            loop {
                let Some(&close) = closers.last() else {
                    return Ok(Token { span: Span::new(start, self.at, Kind::Json), escaped: false });
                };
                if self.next_item(close, is_first)? {
                    if close == b'}' {
                        self.key()?;
                    }
                    break;
                }
                closers.pop();
                is_first = false;
            }
        }
    }
}
