//! The answer to LIST, which is where every server that shows links at all shows them:
//! `lrwxrwxrwx 1 ana ana 8 Aug 01 12:00 name -> target`. Its columns follow no standard, so it is searched and not parsed.

pub struct LongList {
    links: Vec<String>,
    others: Vec<String>,
}

fn ends_in(text: &str, name: &str) -> bool {
    text.strip_suffix(name).is_some_and(|before| before.ends_with(' '))
}

impl LongList {
    pub fn new(text: &[u8]) -> Self {
        let (links, others) = String::from_utf8_lossy(text).lines().map(String::from).partition(|l| l.starts_with('l'));
        Self { links, others }
    }

    /// In doubt, it has: a name or a target may hold spaces and arrows too.
    pub fn has_link(&self, name: &str) -> bool {
        self.links.iter().any(|line| match line.contains(" -> ") {
            true => line.match_indices(" ->").any(|(at, _)| ends_in(&line[..at], name)),
            false => ends_in(line, name),
        })
    }

    pub fn has_other(&self, name: &str) -> bool {
        self.others.iter().any(|line| ends_in(line, name))
    }
}
