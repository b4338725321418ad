//! Enough of Thrift's compact protocol to learn what a footer or a page will cost, before the library acts on it.

const LIST: u8 = 9;
const STRUCT: u8 = 12;
/// No structure of Parquet's nests as deep.
const DEPTH: u8 = 16;

pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A negative one is no size.
    fn size(&mut self) -> Option<u64> {
        varint(&mut self.0).filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2)
    }

    /// Calls `each` with the number and type of each field of a structure. It must take the field's value.
    fn fields(&mut self, mut each: impl FnMut(&mut Self, u64, u8) -> Option<()>) -> Option<()> {
        let mut number = 0u64;
        loop {
            let header = self.byte()?;
            if header == 0 {
                return Some(());
            }
            number = if header >> 4 == 0 { self.size()? } else { number + u64::from(header >> 4) };
            each(self, number, header & 15)?;
        }
    }

    /// The length of a list, and the type of its elements.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        Some((if header >> 4 == 15 { varint(&mut self.0)? } else { u64::from(header >> 4) }, header & 15))
    }

    fn skip(&mut self, kind: u8, depth: u8) -> Option<()> {
        let inner = depth.checked_sub(1)?;
        let bytes = match kind {
            1 | 2 => 0,
            3 => 1,
            4..=6 => return varint(&mut self.0).map(|_| ()),
            7 => 8,
            8 => usize::try_from(varint(&mut self.0)?).ok()?,
            LIST | 10 => {
                let (length, element) = self.list()?;
                // In a list, a boolean takes a byte.
                return (0..length).try_for_each(|_| self.skip(element.max(3), inner));
            }
            STRUCT => return self.fields(|thrift, _, kind| thrift.skip(kind, inner)),
            _ => return None,
        };
        self.0.split_off(..bytes).map(|_| ())
    }

    /// Takes a structure, and gives the size in one of its fields, or 0.
    fn size_in(&mut self, field: u64) -> Option<u64> {
        let mut size = 0;
        self.fields(|thrift, number, kind| match number == field {
            true => thrift.size().map(|found| size = found),
            false => thrift.skip(kind, DEPTH),
        })?;
        Some(size)
    }
}

/// The size of a page once it is unpacked, from bytes that start with its header.
pub(super) fn page_size(header: &[u8]) -> Option<u64> {
    Thrift(header).size_in(2)
}

/// How deep the schema in a footer nests, and the sum of the depths of its nodes.
pub(super) fn schema_depth(footer: &[u8]) -> Option<(usize, u64)> {
    let (mut deepest, mut total) = (0, 0);
    Thrift(footer).fields(|thrift, number, kind| {
        if number != 2 {
            return thrift.skip(kind, DEPTH);
        }
        // The children still to come of each group that is open.
        let mut open: Vec<u64> = Vec::new();
        for _ in 0..thrift.list()?.0 {
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            (deepest, total) = (deepest.max(open.len()), total + open.len() as u64);
            open.push(thrift.size_in(5)?);
            while open.pop_if(|left| *left == 0).is_some() {}
        }
        Some(())
    })?;
    Some((deepest, total))
}
