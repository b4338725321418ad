//! An error or a notice from the server.

use std::fmt;

use postgres::error::DbError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    /// The SQLSTATE; empty when the connection was lost.
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
    pub context: String,
    pub constraint: String,
}

impl Failure {
    /// Asserts the SQLSTATE.
    #[track_caller]
    pub fn is(&self, code: &str) -> &Self {
        assert!(self.code == code, "expected SQLSTATE {code}, not\n{self}");
        self
    }

    /// Asserts the SQLSTATE, where the contract leaves a choice.
    #[track_caller]
    pub fn is_one_of(&self, codes: &[&str]) -> &Self {
        assert!(codes.contains(&self.code.as_str()), "expected one of the SQLSTATEs {codes:?}, not\n{self}");
        self
    }

    /// Asserts that each of `words` is in the message, the detail or the hint, in any case.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        let text = format!("{}\n{}\n{}", self.message, self.detail, self.hint).to_lowercase();
        for word in words {
            assert!(text.contains(&word.to_lowercase()), "expected {word:?} in\n{self}");
        }
        self
    }

    /// Asserts that `secret` is in no part.
    #[track_caller]
    pub fn hides(&self, secret: &str) -> &Self {
        assert!(!self.to_string().contains(secret), "{secret:?} shows in\n{self}");
        self
    }
}

impl From<&DbError> for Failure {
    fn from(error: &DbError) -> Self {
        let text = |part: Option<&str>| part.unwrap_or_default().to_owned();
        Failure {
            code: error.code().code().into(),
            message: error.message().into(),
            detail: text(error.detail()),
            hint: text(error.hint()),
            context: text(error.where_()),
            constraint: text(error.constraint()),
        }
    }
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        error.as_db_error().map_or_else(|| Failure { message: error.to_string(), ..Failure::default() }, Failure::from)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        [("DETAIL", &self.detail), ("HINT", &self.hint), ("CONTEXT", &self.context)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(label, text)| write!(f, "\n{label}:  {text}"))
    }
}
