//! The words for true and false.

/// The first [`TELLING`] pairs can make a created column boolean. Spreadsheets write the foreign ones.
const PAIRS: [(&str, &str); 15] = [
    ("true", "false"),
    ("t", "f"),
    ("yes", "no"),
    ("y", "n"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("verdadeiro", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
    ("1", "0"),
    ("on", "off"),
    ("ja", "nein"),
    ("oui", "non"),
    ("1.0", "0.0"),
];
const TELLING: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Word {
    pub value: bool,
    pair: usize,
}

impl Word {
    pub fn is_telling(self) -> bool {
        self.pair < TELLING
    }
}

#[inline]
pub(super) fn scan(text: &str) -> Option<Word> {
    match text {
        "true" | "false" => Some(Word { value: text.len() == 4, pair: 0 }),
        "t" | "f" => Some(Word { value: text == "t", pair: 1 }),
        _ => PAIRS.iter().enumerate().find_map(|(pair, (yes, no))| {
            let value = text.eq_ignore_ascii_case(yes);
            (value || text.eq_ignore_ascii_case(no)).then_some(Word { value, pair })
        }),
    }
}

/// The words that a column holds: a bit for each pair, by value.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Words([u16; 2]);

impl Words {
    pub fn add(&mut self, word: Word) {
        self.0[usize::from(word.value)] |= 1 << word.pair;
    }

    /// "NO" alone may be Norway and "F" a sex, so short words count only beside their opposites.
    pub fn are_boolean(self) -> bool {
        const AMBIGUOUS: u16 = 0b1110;
        let [no, yes] = self.0;
        no & yes != 0 || (no | yes) & AMBIGUOUS == 0
    }
}
