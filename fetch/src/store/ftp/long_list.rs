//! The answer to LIST, which is where every server that shows links at all shows them:
//! `lrwxrwxrwx 1 ana ana 8 Aug 01 12:00 name -> target`. Its columns follow no standard, so it is searched and not parsed.

use memchr::memmem;

/// Both lists hold texts that end in a name, and are sorted from their ends.
pub struct LongList<'a> {
    links: Vec<&'a [u8]>,
    others: Vec<&'a [u8]>,
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
}

fn has(texts: &[&[u8]], name: &str) -> bool {
    let end = format!(" {name}").into_bytes();
    let at = texts.partition_point(|text| text.iter().rev().lt(end.iter().rev()));
    texts.get(at).is_some_and(|text| text.ends_with(&end))
}

impl<'a> LongList<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut list = Self { links: Vec::new(), others: Vec::new() };
        for line in lines(text) {
            if !line.starts_with(b"l") {
                list.others.push(line);
            } else if memmem::find(line, b" -> ").is_some() {
                list.links.extend(memmem::find_iter(line, b" ->").map(|arrow| &line[..arrow]));
            } else {
                list.links.push(line);
            }
        }
        for texts in [&mut list.links, &mut list.others] {
            texts.sort_unstable_by(|a, b| a.iter().rev().cmp(b.iter().rev()));
        }
        list
    }

    /// In doubt, it has: a name or a target may hold spaces and arrows too.
    pub fn has_link(&self, name: &str) -> bool {
        has(&self.links, name)
    }

    pub fn has_other(&self, name: &str) -> bool {
        has(&self.others, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_only_whole() {
        let list = LongList::new(b"l 1 a -> b -> c\r\nl 2 my data\r\n- 3 xa\r\nd 4 b c\r\nl 5 ba -> d\r\n");
        let names = ["a", "a -> b", "b", "c", "d", "data", "my data", "ata", "xa", "b c", "ba", "z"];
        let found = |has: &dyn Fn(&str) -> bool| names.into_iter().filter(|name| has(name)).collect::<Vec<_>>();
        assert_eq!(found(&|name| list.has_link(name)), ["a", "a -> b", "b", "data", "my data", "ba"]);
        assert_eq!(found(&|name| list.has_other(name)), ["c", "xa", "b c"]);
    }

    #[test]
    fn each_of_many_links_is_found() {
        let text: String = (0..50_000).map(|n| format!("lrwxrwxrwx 1 a a 8 Aug 01 12:00 {} -> x\n", 2 * n)).collect();
        let list = LongList::new(text.as_bytes());
        assert!((0..100_000).all(|n| list.has_link(&n.to_string()) == (n % 2 == 0)));
    }
}
