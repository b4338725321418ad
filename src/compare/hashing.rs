//! Hashes of keys and rows.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::pg::{Column, TypeHash, Val};
use crate::settings;
use crate::spec::KeyMatch;
use crate::target::Layout;

/// Hashes a row as the sum of its values' hashes, each with a seed of its own, so that none waits for the one before.
pub struct RowHasher(Vec<u64>);

impl RowHasher {
    pub fn new(columns: usize, seed: u64) -> Self {
        Self((0..columns as u64).map(|column| xxh3_64_with_seed(&column.to_le_bytes(), seed)).collect())
    }

    /// The seed is new each time, so no input makes two rows collide for long.
    pub fn random(columns: usize) -> Self {
        Self::new(columns, RandomState::new().hash_one(0))
    }

    /// Two rows share it only if they are stored alike, or by a chance of one in 2^64.
    #[inline(always)]
    pub fn hash<'a>(&self, row: impl Iterator<Item = Val<'a>>) -> u64 {
        row.zip(&self.0).fold(0, |sum, (val, &seed)| sum.wrapping_add(val.hash(seed)))
    }
}

/// Equal keys get the same hash.
pub struct KeyHasher {
    parts: Vec<Option<TypeHash>>,
    hasher: RowHasher,
}

impl KeyHasher {
    /// `None` if only SQL can say which keys are equal.
    pub fn new(layout: &Layout) -> Option<Self> {
        let part = |column: Column| match layout.key_match {
            _ if !settings::fast_paths() => None,
            loosely if loosely.applies_to(&column) => {
                let (case, space) = (loosely != KeyMatch::IgnoreSpace, loosely != KeyMatch::IgnoreCase);
                TypeHash::ignoring(&column, case, space).map(Some)
            }
            _ if column.equals_bytewise() => Some(None),
            _ => TypeHash::new(&column).map(Some),
        };
        let parts = layout.columns(&layout.key).into_iter().map(part).collect::<Option<_>>()?;
        Some(Self { parts, hasher: RowHasher::random(layout.key.len()) })
    }

    /// Whether keys that differ hash alike only by chance.
    pub fn tells_apart(&self) -> bool {
        self.parts.iter().flatten().all(|part| part.tells_apart)
    }

    /// Whether two of these hash a key independently.
    pub fn is_bytewise(&self) -> bool {
        self.parts.iter().all(Option::is_none)
    }

    /// Looks up the keys of the rows that come next, each of `width` values. Together, their cache misses overlap.
    pub fn look_ahead(&self, rows: &[Val], width: usize, places: &[usize], look_up: impl Fn(u64) -> bool) {
        if places.iter().all(|&at| at < width) {
            let hashes: Vec<_> = rows.chunks_exact(width).map(|row| self.key(row, places)).collect();
            std::hint::black_box(hashes.into_iter().filter(|&hash| look_up(hash)).count());
        }
    }

    /// `places` says where the key's columns are in `row`.
    #[inline]
    pub fn key(&self, row: &[Val], places: &[usize]) -> u64 {
        self.hasher.hash(
            places
                .iter()
                .zip(&self.parts)
                .map(|(&at, part)| part.as_ref().map_or(row[at], |function| function.hash(row[at]))),
        )
    }
}

/// A set of key hashes in bounded memory. Once that is full, every key may have been seen.
pub struct Seen {
    /// Many small tables, since one that grows is in memory twice.
    shards: Vec<HashTable<u64>>,
    most: usize,
}

const SHARDS: usize = 64;

impl Seen {
    pub fn new(expected: u64) -> Self {
        // A table has a power of two of slots, of nine bytes each, and grows when seven eighths are taken.
        let slots = (crate::pg::memory_budget() + (24 << 20)) / 9 / SHARDS;
        let most = (1 << slots.ilog2()) / 8 * 7;
        let room = (expected as usize / SHARDS).min(most);
        Self { shards: (0..SHARDS).map(|_| HashTable::with_capacity(room)).collect(), most }
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        let shard = &self.shards[(hash >> 40) as usize % SHARDS];
        shard.len() >= self.most || shard.find(hash, |&other| other == hash).is_some()
    }

    /// Whether the key is certain to be new.
    #[inline]
    pub fn insert(&mut self, hash: u64) -> bool {
        let is_new = !self.may_have(hash);
        if is_new {
            self.shards[(hash >> 40) as usize % SHARDS].insert_unique(hash, hash, |&hash| hash);
        }
        is_new
    }
}
