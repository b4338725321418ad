//! What a page of strings in a delta encoding will cost. The library believes the counts inside such a page.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::varint;

pub(super) fn is_used(page: &Page) -> bool {
    page.is_data_page() && matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY)
}

/// The bytes that the page's strings repeat from each other. `None` if it counts more strings than it declares.
pub(super) fn repeated_bytes(page: &Page, column: &ColumnDescriptor) -> Option<u64> {
    let mut values = values(page, column)?;
    let most = u64::from(page.num_values());
    if values.is_empty() {
        return Some(0);
    }
    let prefixes = if page.encoding() == Encoding::DELTA_BYTE_ARRAY { sum(&mut values, most)? } else { 0 };
    sum(&mut values, most).map(|_lengths| prefixes)
}

/// What follows the levels.
fn values<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    let mut rest = &page.buffer()[..];
    match page {
        Page::DataPage { rep_level_encoding, def_level_encoding, num_values, .. } => {
            let levels = [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            for (greatest, encoding) in levels.into_iter().filter(|(greatest, _)| *greatest > 0) {
                let length = match encoding {
                    Encoding::RLE => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
                    _ => (*num_values as usize * (greatest.ilog2() as usize + 1)).div_ceil(8),
                };
                rest = rest.get(length..)?;
            }
            Some(rest)
        }
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            rest.get(*rep_levels_byte_len as usize + *def_levels_byte_len as usize..)
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Takes a run of at most `most` delta-packed lengths, and gives their sum.
fn sum(bytes: &mut &[u8], most: u64) -> Option<u64> {
    let signed = |zigzag: u64| ((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()) as u32;
    let (block, parts, count) = (varint(bytes)?, varint(bytes)?, varint(bytes).filter(|count| *count <= most)?);
    let per_part = block.checked_div(parts).filter(|length| (1..=u64::from(u32::MAX)).contains(length))?;
    let mut value = signed(varint(bytes)?);
    let mut total = u64::from(value);
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let least = signed(varint(bytes)?);
        for &width in bytes.split_off(..usize::try_from(parts).ok()?)? {
            if left == 0 {
                break;
            }
            let width = Some(u64::from(width)).filter(|width| *width <= 32)?;
            let packed = bytes.split_off(..(per_part * width / 8) as usize)?;
            for bit in (0..per_part.min(left)).map(|at| at * width) {
                let word =
                    packed.iter().skip((bit / 8) as usize).take(5).rfold(0, |word, byte| word << 8 | u64::from(*byte));
                value = value.wrapping_add(least).wrapping_add((word >> (bit % 8) & ((1 << width) - 1)) as u32);
                total += u64::from(value);
            }
            left = left.saturating_sub(per_part);
        }
    }
    Some(total)
}
