//! What the values of one column have in common: their type, and the spelling that they settle.

use super::moment::{self, Form};
use super::{DateOrder, Spelling, Type, boolean, number, read, trim};
use crate::format::{Cell, Kind};

const MARKS: [char; 2] = ['.', ','];
const ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];

/// The result never depends on the order of a file's values.
#[derive(Clone, Debug)]
pub struct Profile {
    known: Spelling,
    /// Of the values that have only one reading.
    plain: Option<Type>,
    marks: Rivals,
    orders: Rivals,
    /// Some value cannot be read until the decimal mark is settled.
    needs_mark: bool,
    spaced: bool,
    words: boolean::Words,
    nested: bool,
    /// Some value is typed text, which need not be JSON.
    typed: bool,
}

/// Two ways to read a column, followed side by side.
#[derive(Clone, Debug, Default)]
struct Rivals {
    types: [Option<Type>; 2],
    /// Some value can be read only this way.
    proven: [bool; 2],
    /// The way that an earlier file has settled.
    settled: Option<usize>,
}

fn join(known: Option<Type>, other: Option<Type>) -> Option<Type> {
    known.zip(other).map(|(known, other)| known.widen(other)).or(known).or(other)
}

impl Rivals {
    /// Takes the type of a value under each reading. False if it has neither reading.
    #[inline]
    fn observe(&mut self, readings: [Option<Type>; 2]) -> bool {
        if readings == [None, None] {
            return false;
        }
        if let Some(way) = self.settled {
            self.types[way] = join(self.types[way], readings[way].or(readings[1 - way]));
            return true;
        }
        for way in 0..2 {
            self.types[way] = join(self.types[way], readings[way].or(Some(Type::Text)));
            self.proven[way] |= readings[1 - way].is_none();
        }
        true
    }

    /// Takes the type of a value under the reading that has won so far. Its other reading can then change nothing.
    #[inline]
    fn confirm(&mut self, way: usize, own: Type) -> Option<Option<Type>> {
        self.types[way] = join(self.types[way], Some(own));
        Some(None)
    }

    fn winner(&self) -> Option<usize> {
        (self.proven[0] != self.proven[1]).then_some(usize::from(self.proven[1]))
    }
}

impl Profile {
    /// `known` is what the user set, or an earlier run settled.
    pub fn new(known: &Spelling) -> Profile {
        Profile {
            known: known.clone(),
            plain: None,
            marks: Rivals::default(),
            orders: Rivals::default(),
            needs_mark: false,
            spaced: false,
            words: boolean::Words::default(),
            nested: false,
            typed: false,
        }
    }

    #[inline]
    pub fn observe(&mut self, cell: Cell) {
        let (kind, text) = (cell.kind, trim(cell.text));
        if matches!(kind, Kind::Null | Kind::Error) || text.is_empty() {
            return;
        }
        self.typed |= matches!(kind, Kind::Typed | Kind::Regional);
        // Once the column is text, only what may settle a spelling is of interest.
        if self.plain == Some(Type::Text) && kind != Kind::Json && !may_need_spelling(text) {
            return;
        }
        let own = self.classify(text, kind);
        self.plain = join(self.plain, own);
    }

    /// What a file has settled holds for the next, as it would if that came in a later run.
    pub fn end_file(&mut self) {
        (self.marks.settled, self.orders.settled) = (self.marks.winner(), self.orders.winner());
    }

    /// The value's type, unless that is left to a pair of rivals.
    fn classify(&mut self, text: &str, kind: Kind) -> Option<Type> {
        if let Some(own) = read::declared(kind) {
            self.nested |= own == Type::Json;
            let rounded = matches!(own, Type::Time | Type::Timestamp | Type::TimestampTz)
                && text.split_once('.').is_some_and(|(_, rest)| {
                    rest.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
                });
            return Some(if rounded { Type::Text } else { own });
        }
        let formats = read::formats_for(kind, &self.known);
        if let Some(moment) = formats.iter().find_map(|format| super::pattern::moment(text, format)) {
            return Some(moment.narrowest(true));
        }
        if formats.iter().any(|format| super::pattern::time(text, format).is_some_and(|clock| !clock.rounded)) {
            return Some(Type::Time);
        }
        if number::plain_integer(text).is_some() {
            return Some(if kind == Kind::Text { Type::Text } else { Type::Integer });
        }

        let is_iso = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', ..]);
        let word = if text.starts_with(|c: char| c.is_ascii_alphabetic()) { boolean::scan(text) } else { None };
        if let Some(word) = word.filter(|word| word.is_telling() && kind != Kind::Text) {
            self.words.add(word);
            return Some(Type::Bool);
        }
        // The shape of a date rules a number out at less cost than reading it.
        let is_local = matches!(text.as_bytes(), [_, _, b'.' | b'/', _, _, b'.' | b'/', ..]);
        let found = if is_iso || is_local { None } else { self.number(text, kind) };
        found.or_else(|| self.moment(text, kind)).unwrap_or_else(|| {
            Some(match moment::scan_time(text, &[]) {
                Some(clock) if !clock.rounded && !clock.terse => Type::Time,
                _ if read::uuid(text).is_some() => Type::Uuid,
                _ => Type::Text,
            })
        })
    }

    /// `None` if it is no number; else as [`Self::classify`].
    fn number(&mut self, text: &str, kind: Kind) -> Option<Option<Type>> {
        if let Some(mark) = if kind.is_spelled() { self.known.decimal_mark } else { Some('.') } {
            let number =
                number::scan(text, mark).or_else(|| MARKS.into_iter().find_map(|other| number::scan(text, other)));
            return number.map(|number| Some(number.narrowest(kind)));
        }
        if let Some(way) = self.marks.winner()
            && let Some(number) = number::scan(text, MARKS[way]).filter(|number| !number.grouped)
        {
            self.needs_mark |= number::needs_mark(text, kind, &number);
            return self.marks.confirm(way, number.narrowest(kind));
        }
        let [point, comma] = MARKS.map(|mark| number::scan(text, mark));
        self.needs_mark |=
            point.map_or(comma.is_some(), |point| point.grouped || number::needs_mark(text, kind, &point));
        self.spaced |= point.is_some_and(|number| number.spaced);
        self.marks.observe([point, comma].map(|number| number.map(|number| number.narrowest(kind)))).then_some(None)
    }

    /// `None` if it is no date; else as [`Self::classify`].
    fn moment(&mut self, text: &str, kind: Kind) -> Option<Option<Type>> {
        let narrowest = |moment: moment::Moment| moment.narrowest(kind == Kind::Text);
        if let Some(way) = self.orders.winner()
            && let Ok(moment @ moment::Moment { form: Form::Ordered, .. }) = moment::scan(text, Some(ORDERS[way]), &[])
        {
            return self.orders.confirm(way, narrowest(moment));
        }
        match moment::scan(text, self.known.date_order, &[]) {
            Ok(moment) => Some(Some(narrowest(moment))),
            Err(super::Flaw::Unsettled(super::Doubt::DateOrder)) => {
                let readings = ORDERS.map(|order| moment::scan(text, Some(order), &[]).ok());

                self.orders.observe(readings.map(|moment| moment.map(narrowest))).then_some(None)
            }
            Err(moment::OTHER_ORDER) => {
                let moment = ORDERS.into_iter().find_map(|other| moment::scan(text, Some(other), &[]).ok());
                moment.map(|moment| Some(narrowest(moment)))
            }
            Err(_) => None,
        }
    }

    /// The narrowest type for which [`read_strict`](super::read_strict) takes every value under [`Self::spelling`], or
    /// finds it unsettled. `None` if all were NULL. `Integer` means bigint.
    ///
    /// A number or date that goes against what was known counts as one all the same. It is then a bad value, where it
    /// would otherwise turn a column of numbers into text without a word.
    pub fn narrowest(&self) -> Option<Type> {
        let of = |rivals: &Rivals| rivals.types[rivals.winner().unwrap_or(0)];
        Some(match join(self.plain, join(of(&self.marks), of(&self.orders)))? {
            _ if (self.nested || self.known.known_as == Some(Type::Json)) && !self.typed => Type::Json,
            Type::Bool if !self.words.are_boolean() && self.known.known_as != Some(Type::Bool) => Type::Text,
            _ if self.spaced && self.decimal_mark().is_none() => Type::Text,
            narrowest => narrowest,
        })
    }

    /// What was known, with what the values settle. Junk does not unsettle the others; contradicting values settle nothing.
    pub fn spelling(&self) -> Spelling {
        self.known.clone().or(&Spelling {
            date_order: self.orders.winner().map(|way| ORDERS[way]),
            decimal_mark: self.decimal_mark(),
            formats: Vec::new(),
            known_as: self.narrowest().filter(|found| matches!(found, Type::Bool | Type::Json)),
        })
    }

    fn decimal_mark(&self) -> Option<char> {
        self.known.decimal_mark.or(self.marks.winner().filter(|_| self.needs_mark).map(|way| MARKS[way]))
    }
}

#[inline]
fn may_need_spelling(text: &str) -> bool {
    let Some(start) = text.as_bytes().first_chunk::<3>().filter(|start| start[0].is_ascii_alphabetic()) else {
        return !text.starts_with(|c: char| c.is_ascii_alphabetic());
    };
    // A date may follow the name of a weekday.
    matches!(&start.map(|letter| letter | 0x20), b"mon" | b"tue" | b"wed" | b"thu" | b"fri" | b"sat" | b"sun")
}
