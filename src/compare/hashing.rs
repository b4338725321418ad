//! Hashes of keys and rows.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::pg::{TypeHash, Val};
use crate::settings;
use crate::spec::KeyMatch;
use crate::target::Layout;

/// Equal keys get the same hash. The seed is new for each run, so no input makes two keys or rows collide for long.
pub struct KeyHasher {
    parts: Vec<Option<TypeHash>>,
    seed: u64,
    image: Vec<u8>,
}

impl KeyHasher {
    /// `None` if only SQL can say which keys are equal.
    pub fn new(layout: &Layout) -> Option<Self> {
        let part = |column: crate::pg::Column| match column.equals_bytewise() {
            _ if !settings::fast_paths() || layout.key_match != KeyMatch::Exact && column.is_string() => None,
            true => Some(None),
            false => TypeHash::new(&column).map(Some),
        };
        let parts = layout.columns(&layout.key).into_iter().map(part).collect::<Option<_>>()?;
        Some(Self { parts, seed: RandomState::new().hash_one(0), image: Vec::new() })
    }

    /// `places` says where the key's columns are in `row`.
    #[inline]
    pub fn key(&mut self, row: &[Val], places: &[usize]) -> u64 {
        self.image.clear();
        for (&at, part) in places.iter().zip(&self.parts) {
            part.as_ref().map_or(row[at], |function| function.hash(row[at])).write_image(&mut self.image);
        }
        xxh3_64_with_seed(&self.image, self.seed)
    }

    /// Two rows share it only if they are stored alike, or by a chance of one in 2^128.
    #[inline]
    pub fn row(&mut self, row: &[Val], places: &[usize]) -> u128 {
        self.image.clear();
        places.iter().for_each(|&at| row[at].write_image(&mut self.image));
        xxh3_128_with_seed(&self.image, self.seed)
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
