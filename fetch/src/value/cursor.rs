//! A place in the text of a date or time, and the pieces that such texts are made of.

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// What is left to read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    /// Takes the next byte if it is one of these.
    #[inline]
    pub fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let byte = self.peek().filter(|byte| bytes.contains(byte))?;
        self.0 = &self.0[1..];
        Some(byte)
    }

    /// Takes `word`, in either case.
    #[inline]
    pub fn word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    #[inline]
    pub fn take_while(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take(most).take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    /// Takes blanks, and the narrow no-break space that some systems put before AM and PM.
    #[inline]
    pub fn blanks(&mut self) -> bool {
        let before = self.0.len();
        while self.one_of(b" ").is_some() || self.word("\u{202f}") || self.word("\u{a0}") {}
        self.0.len() < before
    }

    /// Takes one to `most` digits, and gives their value and count.
    #[inline]
    pub fn digits(&mut self, most: usize) -> Option<(u32, usize)> {
        let digits = self.take_while(most, u8::is_ascii_digit);
        (!digits.is_empty())
            .then(|| (digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')), digits.len()))
    }

    #[inline]
    pub fn exactly(&mut self, count: usize) -> Option<u32> {
        self.digits(count).filter(|digits| digits.1 == count).map(|digits| digits.0)
    }

    /// Takes the digits after a second's decimal mark. Gives microseconds, and whether they hold all of it.
    pub fn fraction(&mut self) -> Option<(u32, bool)> {
        let all = self.0;
        let (micros, count) = self.digits(6)?;
        let beyond = self.take_while(usize::MAX, u8::is_ascii_digit);
        if beyond.iter().all(|digit| *digit == b'0') {
            return Some((micros * 10u32.pow(6 - count as u32), true));
        }
        // PostgreSQL rounds by way of a double, which decides the ties.
        let digits = str::from_utf8(&all[..count + beyond.len()]).ok()?;
        Some(((format!("0.{digits}").parse::<f64>().ok()? * 1e6).round_ties_even() as u32, false))
    }

    /// Takes AM or PM, and says whether it was PM.
    pub fn meridiem(&mut self) -> Option<bool> {
        let mut ahead = *self;
        let afternoon = matches!(ahead.one_of(b"AaPp")?, b'P' | b'p');
        let found = (ahead.word("m") || ahead.word(".m.")) && !ahead.peek().is_some_and(|b| b.is_ascii_alphabetic());
        found.then(|| {
            *self = ahead;
            afternoon
        })
    }

    /// Takes `Z`, `UTC`, `+01`, `-0330`, `GMT+1` or the like, and gives seconds east of UTC.
    #[inline]
    pub fn offset(&mut self) -> Option<i32> {
        let named = !matches!(self.peek()?, b'+' | b'-') && (self.word("Z") || self.word("UTC") || self.word("GMT"));
        let Some(sign) = self.one_of(b"+-") else { return named.then_some(0) };
        let (hours, count) = self.digits(2)?;
        let (mut minutes, mut seconds) = (0, 0);
        if self.one_of(b":").is_some() || (count == 2 && self.peek().is_some_and(|byte| byte.is_ascii_digit())) {
            minutes = self.exactly(2)?;
            if self.one_of(b":").is_some() {
                seconds = self.exactly(2)?;
            }
        }
        let east = (hours * 3600 + minutes * 60 + seconds) as i32;
        (hours < 16 && minutes < 60 && seconds < 60).then_some(if sign == b'-' { -east } else { east })
    }

    /// Takes an English month's name, whole or cut short, and gives its number.
    pub fn month(&mut self) -> Option<u32> {
        self.name(&MONTHS)
    }

    pub fn weekday(&mut self) -> Option<u32> {
        self.name(&WEEKDAYS)
    }

    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut ahead = *self;
        let word = ahead.take_while(10, u8::is_ascii_alphabetic);
        let fits = |name: &&str| {
            (matches!(word.len(), 3 | 4) || word.len() == name.len())
                && name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let at = names.iter().position(fits)?;
        *self = ahead;
        Some(at as u32 + 1)
    }
}
