//! Puts lists, maps and structs together again from their columns of plain values, as JSON.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::leaf::{Leaf, Trouble, Written};
use crate::format::Kind;

/// A field of the schema.
pub(super) struct Node {
    pub name: String,
    repetition: Repetition,
    /// The definition level from which the field is there, and the repetition level that adds to it.
    defined: i16,
    repeated: i16,
    /// The columns of plain values in it.
    leaves: Range<usize>,
    shape: Shape,
    children: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    Struct,
    /// A group that only wraps its one child, as the two around a list's element do.
    Wrapper,
    /// The repeated group of a map, with a key and a value.
    Entries,
}

impl Node {
    /// The columns of a table.
    pub fn columns(root: &Type) -> Vec<Node> {
        let mut leaves = 0;
        root.get_fields().iter().map(|field| Node::new(field, ConvertedType::NONE, (0, 0), &mut leaves)).collect()
    }

    fn new(field: &Type, parent: ConvertedType, above: (i16, i16), leaves: &mut usize) -> Node {
        let info = field.get_basic_info();
        let first = *leaves;
        let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
        let is_repeated = repetition == Repetition::REPEATED;
        let levels = (above.0 + i16::from(repetition != Repetition::REQUIRED), above.1 + i16::from(is_repeated));
        let own = info.converted_type();
        let children: Vec<Node> = match field.is_primitive() {
            true => Vec::new(),
            false => field.get_fields().iter().map(|child| Node::new(child, own, levels, leaves)).collect(),
        };
        *leaves += usize::from(field.is_primitive());
        let is_map = |kind| matches!(kind, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
        // Early writers made the repeated group of a list the element itself, and named it so.
        let is_element = field.name() == "array" || field.name().ends_with("_tuple");
        let shape = match &children[..] {
            _ if field.is_primitive() => Shape::Plain,
            [_, _] if is_repeated && is_map(parent) => Shape::Entries,
            [only] if only.repetition == Repetition::REPEATED && (own == ConvertedType::LIST || is_map(own)) => {
                Shape::Wrapper
            }
            [_] if is_repeated && (is_map(parent) || (parent == ConvertedType::LIST && !is_element)) => Shape::Wrapper,
            _ => Shape::Struct,
        };
        let name = field.name().to_owned();
        Node { name, repetition, defined: levels.0, repeated: levels.1, leaves: first..*leaves, shape, children }
    }
}

/// Writes the cells of one record.
pub(super) struct Writer<'a> {
    pub leaves: &'a mut [Leaf],
    pub out: &'a mut String,
    /// The length that `out` must not pass.
    pub most: usize,
    /// Some value could not be written as text.
    pub spoiled: bool,
}

impl Writer<'_> {
    #[inline]
    pub fn cell(&mut self, node: &Node) -> Written<Kind> {
        if node.shape == Shape::Plain && node.repetition != Repetition::REPEATED {
            let leaf = &mut self.leaves[node.leaves.start];
            if leaf.definition() >= node.defined {
                return self.plain(node);
            }
            leaf.skip();
            return Ok(Kind::Null);
        }
        if node.repetition == Repetition::OPTIONAL && self.skip_if_absent(node) {
            return Ok(Kind::Null);
        }
        self.field(node).map(|()| Kind::Json)
    }

    #[inline]
    fn plain(&mut self, node: &Node) -> Written<Kind> {
        match self.leaves[node.leaves.start].write(self.out) {
            Err(Trouble::NotText) => {
                self.spoiled = true;
                Ok(Kind::Null)
            }
            _ if self.out.len() > self.most => Err(Trouble::TooLarge),
            written => written,
        }
    }

    fn skip_if_absent(&mut self, node: &Node) -> bool {
        let leaves = &mut self.leaves[node.leaves.clone()];
        let is_absent = leaves.first().is_none_or(|leaf| leaf.definition() < node.defined);
        if is_absent {
            leaves.iter_mut().for_each(Leaf::skip);
        }
        is_absent
    }

    fn field(&mut self, node: &Node) -> Written<()> {
        if self.out.len() > self.most {
            return Err(Trouble::TooLarge);
        }
        let (open, close) = if node.shape == Shape::Entries { ('{', '}') } else { ('[', ']') };
        match node.repetition {
            Repetition::OPTIONAL if self.skip_if_absent(node) => self.out.push_str("null"),
            Repetition::REPEATED if self.skip_if_absent(node) => self.out.extend([open, close]),
            Repetition::REPEATED => {
                self.out.push(open);
                self.value(node)?;
                while self.leaves[node.leaves.start].repetition() >= node.repeated {
                    self.out.push(',');
                    self.value(node)?;
                }
                self.out.push(close);
            }
            _ => self.value(node)?,
        }
        Ok(())
    }

    fn value(&mut self, node: &Node) -> Written<()> {
        let start = self.out.len();
        match node.shape {
            Shape::Plain => match self.plain(node)? {
                Kind::Number | Kind::Bool | Kind::Json => {}
                Kind::Float if self.out.ends_with(|c: char| c.is_ascii_digit()) => {}
                kind => {
                    // As PostgreSQL writes a timestamp in JSON.
                    if matches!(kind, Kind::Timestamp | Kind::TimestampTz) {
                        let iso = self.out.split_off(start).replacen(' ', "T", 1).replacen("+00", "+00:00", 1);
                        self.out.push_str(&iso);
                    }
                    self.quote_from(start);
                }
            },
            Shape::Wrapper => self.field(&node.children[0])?,
            Shape::Entries => {
                self.field(&node.children[0])?;
                if !self.out[start..].starts_with('"') {
                    self.quote_from(start);
                }
                self.out.push(':');
                self.field(&node.children[1])?;
            }
            Shape::Struct => {
                self.out.push('{');
                for (at, child) in node.children.iter().enumerate() {
                    self.out.push_str(if at > 0 { "," } else { "" });
                    self.out.push_str(&child.name);
                    self.quote_from(self.out.len() - child.name.len());
                    self.out.push(':');
                    self.field(child)?;
                }
                self.out.push('}');
            }
        }
        Ok(())
    }

    /// Makes a JSON string of the end of `out`.
    fn quote_from(&mut self, start: usize) {
        if self.out[start..].bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
            let text = self.out.split_off(start);
            self.spoiled |= text.contains('\0');
            self.out.push_str(&serde_json::Value::String(text).to_string());
        } else {
            self.out.insert(start, '"');
            self.out.push('"');
        }
    }
}
