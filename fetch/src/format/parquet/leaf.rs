//! One column of plain values: reads some records of it at a time, and spells each value.

use std::fmt::Write;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::pages::Pages;
use crate::format::Kind;
use crate::format::spell::{self, DAY_SECONDS};

/// The most digits that a declared numeric has. The time to spell a decimal grows with the square of its length.
const DECIMAL_DIGITS: usize = 1000;

/// What the stored numbers or bytes stand for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: usize },
    Date,
    Time { per_second: i64 },
    Timestamp { per_second: i64, is_utc: bool },
    Text,
    Json,
    Uuid,
    Half,
    Interval,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Meaning {
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => 1_000_000_000,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(stamp)), _) => {
                Meaning::Timestamp { per_second: per_second(&stamp.unit), is_utc: stamp.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Time(time)), _) => Meaning::Time { per_second: per_second(&time.unit) },
            (Some(LogicalType::Uuid), _) => Meaning::Uuid,
            (Some(LogicalType::Float16), _) => Meaning::Half,
            (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Meaning::Text,
            (_, ConvertedType::JSON) => Meaning::Json,
            (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: column.type_scale().max(0) as usize },
            (_, ConvertedType::DATE) => Meaning::Date,
            (_, ConvertedType::TIME_MILLIS) => Meaning::Time { per_second: 1_000 },
            (_, ConvertedType::TIME_MICROS) => Meaning::Time { per_second: 1_000_000 },
            (_, ConvertedType::TIMESTAMP_MILLIS) => Meaning::Timestamp { per_second: 1_000, is_utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Meaning::Timestamp { per_second: 1_000_000, is_utc: true },
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Meaning::Unsigned,
            (_, ConvertedType::INTERVAL) => Meaning::Interval,
            _ => Meaning::Plain,
        }
    }
}

/// Only the list for the column's own physical type is used.
#[derive(Default)]
struct Values {
    bools: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    stamps: Vec<Int96>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    bytes: Vec<ByteArray>,
    fixed: Vec<FixedLenByteArray>,
}

pub(super) struct Leaf {
    reader: ColumnReader,
    physical: Physical,
    meaning: Meaning,
    values: Values,
    /// The definition and repetition level of each entry, where the column has such levels.
    defined: Vec<i16>,
    repeated: Vec<i16>,
    /// The next entry, and the next value, of which NULL entries have none.
    entry: usize,
    value: usize,
}

/// Why a record cannot be written.
#[derive(Clone, Copy)]
pub(super) enum Trouble {
    Damaged,
    TooLarge,
    /// A value that text cannot hold.
    NotText,
}

pub(super) type Written<T> = Result<T, Trouble>;

impl Leaf {
    pub fn new(column: ColumnDescPtr, pages: Pages) -> Leaf {
        let (physical, meaning) = (column.physical_type(), Meaning::of(&column));
        let reader = get_column_reader(column, Box::new(pages));
        Leaf {
            reader,
            physical,
            meaning,
            values: Values::default(),
            defined: vec![],
            repeated: vec![],
            entry: 0,
            value: 0,
        }
    }

    /// Reads this many records in place of the last, and gives how many there were.
    pub fn load(&mut self, records: usize) -> parquet::errors::Result<usize> {
        (self.entry, self.value) = (0, 0);
        self.defined.clear();
        self.repeated.clear();
        macro_rules! read {
            ($($reader:ident => $list:ident),*) => {
                match &mut self.reader {
                    $(ColumnReader::$reader(reader) => {
                        self.values.$list.clear();
                        reader.read_records(records, Some(&mut self.defined), Some(&mut self.repeated), &mut self.values.$list)
                    })*
                }
            };
        }
        let read = read!(
            BoolColumnReader => bools, Int32ColumnReader => ints, Int64ColumnReader => longs, Int96ColumnReader => stamps,
            FloatColumnReader => floats, DoubleColumnReader => doubles, ByteArrayColumnReader => bytes,
            FixedLenByteArrayColumnReader => fixed
        );
        Ok(read?.0)
    }

    /// How many of the optional and repeated fields above the next entry are there.
    #[inline]
    pub fn definition(&self) -> i16 {
        self.defined.get(self.entry).copied().unwrap_or(0)
    }

    /// The level of the list that the next entry adds to, or 0 if it starts a record.
    pub fn repetition(&self) -> i16 {
        self.repeated.get(self.entry).copied().unwrap_or(0)
    }

    /// Passes over an entry that has no value.
    #[inline]
    pub fn skip(&mut self) {
        self.entry += 1;
    }

    /// Writes the next value to `out`. If it is `NotText`, it has still been taken.
    #[inline]
    pub fn write(&mut self, out: &mut String) -> Written<Kind> {
        fn get<T>(list: &[T], at: usize) -> Written<&T> {
            list.get(at).ok_or(Trouble::Damaged)
        }
        let (values, at) = (&self.values, self.value);
        self.entry += 1;
        self.value += 1;
        Ok(match self.physical {
            Physical::BOOLEAN => put(out, if *get(&values.bools, at)? { "true" } else { "false" }, Kind::Bool),
            Physical::INT32 if self.meaning == Meaning::Unsigned => {
                self.integer(i64::from(*get(&values.ints, at)? as u32), out)?
            }
            Physical::INT32 => self.integer(i64::from(*get(&values.ints, at)?), out)?,
            Physical::INT64 => self.integer(*get(&values.longs, at)?, out)?,
            Physical::FLOAT => float(*get(&values.floats, at)?, out),
            Physical::DOUBLE => float(*get(&values.doubles, at)?, out),
            Physical::BYTE_ARRAY => self.bytes(get(&values.bytes, at)?.data(), out)?,
            Physical::FIXED_LEN_BYTE_ARRAY => self.bytes(get(&values.fixed, at)?.data(), out)?,
            // Nanoseconds and a Julian day. Spark, which writes most of these, means UTC.
            Physical::INT96 => {
                let words = get(&values.stamps, at)?.data();
                let nanos = i64::from(words[0]) | i64::from(words[1]) << 32;
                let seconds = (i64::from(words[2] as i32) - 2_440_588) * DAY_SECONDS + nanos.div_euclid(1_000_000_000);
                spell::timestamp(out, seconds, nanos.rem_euclid(1_000_000_000) as u32, true);
                Kind::TimestampTz
            }
        })
    }

    #[inline]
    fn integer(&self, value: i64, out: &mut String) -> Written<Kind> {
        // Each arm divides by a constant, which is several times faster.
        let split = |per_second: i64| match per_second {
            1_000 => (value.div_euclid(1_000), value.rem_euclid(1_000) as u32 * 1_000_000),
            1_000_000 => (value.div_euclid(1_000_000), value.rem_euclid(1_000_000) as u32 * 1_000),
            _ => (value.div_euclid(1_000_000_000), value.rem_euclid(1_000_000_000) as u32),
        };
        Ok(match self.meaning {
            Meaning::Unsigned => put(out, itoa::Buffer::new().format(value as u64), Kind::Number),
            Meaning::Decimal { scale } => decimal(itoa::Buffer::new().format(value), scale, out)?,
            Meaning::Date => {
                spell::date_and(out, value, |_| ());
                Kind::Date
            }
            Meaning::Time { per_second } => {
                let (seconds, nanos) = split(per_second);
                spell::time(out, u64::try_from(seconds).map_err(|_| Trouble::Damaged)?, nanos);
                Kind::Time
            }
            Meaning::Timestamp { per_second, is_utc } => {
                let (seconds, nanos) = split(per_second);
                spell::timestamp(out, seconds, nanos, is_utc);
                if is_utc { Kind::TimestampTz } else { Kind::Timestamp }
            }
            _ => put(out, itoa::Buffer::new().format(value), Kind::Number),
        })
    }

    #[inline]
    fn bytes(&self, bytes: &[u8], out: &mut String) -> Written<Kind> {
        let text = || simdutf8::basic::from_utf8(bytes).map_err(|_| Trouble::NotText);
        let word = |at: usize| bytes[at..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
        Ok(match (self.meaning, bytes) {
            // A string that holds JSON is to fill a jsonb column with that, and cannot pass for any other type.
            (Meaning::Text, [b'{', .., b'}'] | [b'[', .., b']']) => put(out, text()?, Kind::Typed),
            (Meaning::Text, _) => put(out, text()?, Kind::Text),
            (Meaning::Json, _) => put(out, text()?, Kind::Json),
            (Meaning::Decimal { scale }, [first, ..]) if bytes.len() <= 16 => {
                let value =
                    bytes.iter().fold(i128::from(*first as i8 >> 7), |value, byte| value << 8 | i128::from(*byte));
                match i64::try_from(value) {
                    Ok(short) => decimal(itoa::Buffer::new().format(short), scale, out)?,
                    Err(_) => decimal(itoa::Buffer::new().format(value), scale, out)?,
                }
            }
            (Meaning::Decimal { .. }, _) if bytes.len() > DECIMAL_DIGITS / 2 => return Err(Trouble::Damaged),
            (Meaning::Decimal { scale }, _) => {
                decimal(&num_bigint::BigInt::from_signed_bytes_be(bytes).to_string(), scale, out)?
            }
            (Meaning::Uuid, _) if let Ok(uuid) = uuid::Uuid::from_slice(bytes) => {
                put(out, uuid.hyphenated().encode_lower(&mut [0; 36]), Kind::Uuid)
            }
            (Meaning::Half, [low, high]) => float(half::f16::from_le_bytes([*low, *high]).to_f64(), out),
            (Meaning::Interval, _) if bytes.len() == 12 => {
                let _ = write!(out, "{} months {} days {} milliseconds", word(0), word(4), word(8));
                Kind::Text
            }
            _ => {
                out.push_str("\\x");
                let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
                out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
                Kind::Bytes
            }
        })
    }
}

#[inline]
fn put(out: &mut String, text: &str, kind: Kind) -> Kind {
    out.push_str(text);
    kind
}

#[inline]
fn float<F: zmij::Float + Into<f64> + Copy>(value: F, out: &mut String) -> Kind {
    match value.into() {
        f64::INFINITY => put(out, "Infinity", Kind::Float),
        f64::NEG_INFINITY => put(out, "-Infinity", Kind::Float),
        _ => {
            let mut buffer = zmij::Buffer::new();
            let text = buffer.format(value);
            put(out, text.strip_suffix(".0").unwrap_or(text), Kind::Float)
        }
    }
}

/// Puts the point into a whole number.
#[inline]
fn decimal(unscaled: &str, scale: usize, out: &mut String) -> Written<Kind> {
    if scale > DECIMAL_DIGITS {
        return Err(Trouble::Damaged);
    }
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(sign);
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
    Ok(Kind::Number)
}
