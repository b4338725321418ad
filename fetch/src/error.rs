//! The one error type, and the table from each kind of fault to its SQLSTATE and retry rule.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, as a program would tell it apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// An argument or option that makes no sense.
    BadArgument,
    /// A pipeline, run, version or the like that does not exist.
    Unknown,
    /// A name that is taken.
    Taken,
    /// The role may not do this.
    Denied,
    /// The source has nothing at that location.
    SourceMissing,
    /// The source did not answer, or broke off. A later try may work.
    SourceUnavailable,
    /// The source turned the request down.
    SourceRefused,
    /// A file changed while it was read.
    SourceChanged,
    /// Nothing was new, and the pipeline says that this is a failure.
    NothingNew,
    /// Bytes that are not the format they should be.
    BadFile,
    /// A row or value that cannot be stored exactly.
    BadRow,
    /// Input with more than one reading.
    Ambiguous,
    /// The source's columns do not go with the target's.
    ColumnMismatch,
    /// Past a stated limit.
    TooLarge,
    /// A target that cannot serve as one.
    BadTarget,
    /// A guard that `force => true` lifts.
    Guarded,
    /// A check found offending rows.
    CheckFailed,
    /// History that is gone, or that others have since written over.
    NoHistory,
    /// PostgreSQL's own error, with its SQLSTATE.
    Postgres([u8; 5]),
}

impl Fault {
    pub fn sqlstate(self) -> [u8; 5] {
        match self {
            Fault::BadArgument => *b"22023",
            Fault::Unknown => *b"42704",
            Fault::Taken => *b"42710",
            Fault::Denied => *b"42501",
            Fault::SourceMissing => *b"ET101",
            Fault::SourceUnavailable => *b"ET102",
            Fault::SourceRefused => *b"ET103",
            Fault::SourceChanged => *b"ET104",
            Fault::NothingNew => *b"ET105",
            Fault::BadFile => *b"ET201",
            Fault::BadRow => *b"ET202",
            Fault::Ambiguous => *b"ET203",
            Fault::ColumnMismatch => *b"ET204",
            Fault::TooLarge => *b"ET205",
            Fault::BadTarget => *b"ET301",
            Fault::Guarded => *b"ET302",
            Fault::CheckFailed => *b"ET303",
            Fault::NoHistory => *b"ET304",
            Fault::Postgres(code) => code,
        }
    }

    /// Whether the same run may succeed later with nobody mending anything.
    pub fn may_pass(self) -> bool {
        match self {
            Fault::SourceUnavailable | Fault::SourceChanged => true,
            // Lost connections, deadlocks and serialization failures, lack of resources, locks, shutdowns.
            Fault::Postgres(code) => {
                matches!(&code[..2], b"08" | b"40" | b"53")
                    || matches!(&code, b"55P03" | b"57P01" | b"57P02" | b"57P03")
                    // Our own, as a client gets them.
                    || matches!(&code, b"ET102" | b"ET104")
            }
            _ => false,
        }
    }

    /// Whether PostgreSQL turned down a value or a row: bad data, a broken constraint, a row too large for an index, or a
    /// trigger's `RAISE`.
    pub fn is_about_a_row(self) -> bool {
        matches!(self, Fault::Postgres(code) if matches!(&code[..2], b"22" | b"23" | b"P0") || code == *b"54000")
    }

    /// `message` is one lower-case line of fact.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { fault: self, message: message.into(), detail: None, hint: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub fault: Fault,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl Error {
    /// The evidence, in whole sentences.
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// What to type, in whole sentences.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Refuses the first of `rules` about arguments that does not hold, with its message and hint.
pub fn require(rules: &[(bool, &str, &str)]) -> Result<()> {
    match rules.iter().find(|(holds, ..)| !holds) {
        Some((_, message, hint)) => Err(Fault::BadArgument.error(*message).hint(*hint)),
        None => Ok(()),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        for (label, text) in [("DETAIL", &self.detail), ("HINT", &self.hint)] {
            if let Some(text) = text {
                write!(f, "\n{label}:  {text}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
