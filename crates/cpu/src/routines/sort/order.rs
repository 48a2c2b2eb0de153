//! Finds the positions of a line's elements in stable sorted order.
//!
//! An entry is a key above its position, which makes every entry distinct and ties stable.

use std::ops::{BitOr, Shl};

use crate::routines::Scratch;

/// From this length on, passes over digits beat comparisons.
const RADIX_LENGTH: usize = 192;
/// Selection pays when at most this share of a line is kept.
const SELECTED_SHARE: usize = 8;
/// How many keys are tested against the threshold at once.
const CHUNK: usize = 32;

/// A line of `length` elements, of which the `kept` least are wanted.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub length: usize,
    pub kept: usize,
}

impl Line {
    fn is_selected(self) -> bool {
        self.kept * SELECTED_SHARE <= self.length
    }

    fn most_entries(self) -> usize {
        if self.is_selected() { 2 * self.kept + CHUNK } else { self.length }
    }

    pub fn scratch_for_narrow_keys(self) -> usize {
        Scratch::bytes::<u32>(self.length) + 2 * Scratch::bytes::<u64>(self.most_entries())
    }

    /// The positions of the least of the keys that `fill` writes.
    pub fn by_narrow_keys<'a>(self, mut scratch: Scratch<'a>, fill: impl FnOnce(&mut [u32])) -> &'a [u32] {
        let keys = scratch.take(self.length);
        fill(keys);
        let mut entries = self.select(keys, scratch.take::<u64>(self.most_entries()));
        match entries.len() {
            count if count < RADIX_LENGTH.max(self.length) => entries.sort_unstable(),
            count @ ..2048 => entries = radix_sort::<256, 4>(entries, scratch.take(count)),
            count => entries = radix_sort::<2048, 3>(entries, scratch.take(count)),
        }
        let positions = &mut keys[..self.kept];
        positions.iter_mut().zip(entries).for_each(|(position, entry)| *position = *entry as u32);
        positions
    }

    pub fn scratch_for_wide_keys(self) -> usize {
        Scratch::bytes::<u64>(self.length) + Scratch::bytes::<u128>(self.most_entries())
    }

    pub fn by_wide_keys<'a>(self, mut scratch: Scratch<'a>, fill: impl FnOnce(&mut [u64])) -> &'a [u32] {
        let keys = scratch.take(self.length);
        fill(keys);
        let entries = self.select(keys, scratch.take::<u128>(self.most_entries()));
        entries.sort_unstable();
        let positions = &mut bytemuck::cast_slice_mut(keys)[..self.kept];
        positions.iter_mut().zip(entries).for_each(|(position, entry)| *position = *entry as u32);
        positions
    }

    pub fn scratch_for_comparator(self) -> usize {
        2 * Scratch::bytes::<u32>(self.length)
    }

    /// A merge sort, which unlike the standard library's tolerates a `less` that is not an order.
    pub fn by_comparator(self, mut scratch: Scratch<'_>, mut less: impl FnMut(u32, u32) -> bool) -> &[u32] {
        let [mut runs, mut merged] = [(); 2].map(|()| scratch.take::<u32>(self.length));
        runs.iter_mut().zip(0..).for_each(|(position, index)| *position = index);
        for width in (0..).map(|level| 1 << level).take_while(|&width| width < self.length) {
            for (pair, to) in runs.chunks(2 * width).zip(merged.chunks_mut(2 * width)) {
                let (mut left, mut right) = pair.split_at(width.min(pair.len()));
                to.fill_with(|| {
                    let is_right = match (left.first(), right.first()) {
                        (Some(&first), Some(&second)) => less(second, first),
                        (first, _) => first.is_none(),
                    };
                    let side = if is_right { &mut right } else { &mut left };
                    *side.split_off_first().expect("a pair is as long as its merger")
                });
            }
            (runs, merged) = (merged, runs);
        }
        runs
    }

    /// The entries of all the keys, in order, or of a few among which are the least.
    fn select<'a, Key, Entry>(self, keys: &[Key], entries: &'a mut [Entry]) -> &'a mut [Entry]
    where
        Key: Copy + Ord,
        Entry: Copy + Ord + From<Key> + From<u32> + Into<u128>,
        Entry: Shl<u32, Output = Entry> + BitOr<Output = Entry>,
    {
        let entry = |key: Key, position: usize| Entry::from(key) << 32 | Entry::from(position as u32);
        let mut count = if self.is_selected() { self.kept } else { keys.len() };
        let (first_keys, others) = keys.split_at(count);
        entries.iter_mut().zip(first_keys).zip(0..).for_each(|((to, &key), at)| *to = entry(key, at));
        let Some(mut threshold) = first_keys.iter().copied().max() else { return &mut [] };
        for (chunk, first) in others.chunks(CHUNK).zip((count..).step_by(CHUNK)) {
            if chunk.iter().fold(false, |any, &key| any | (key < threshold)) {
                for (&key, position) in chunk.iter().zip(first..) {
                    entries[count] = entry(key, position);
                    count += usize::from(key < threshold);
                }
                if count >= 2 * self.kept {
                    let last_kept: u128 = (*entries[..count].select_nth_unstable(self.kept - 1).1).into();
                    (threshold, count) = (keys[last_kept as u32 as usize], self.kept);
                }
            }
        }
        &mut entries[..count]
    }
}

/// Sorts stably by the upper 32 bits, from the lowest digit up. Returns whichever slice ends up sorted.
fn radix_sort<'a, const RADIX: usize, const DIGITS: usize>(
    mut entries: &'a mut [u64],
    mut spare: &'a mut [u64],
) -> &'a mut [u64] {
    let digit = |entry: u64, place: usize| (entry >> (32 + place as u32 * RADIX.ilog2())) as usize % RADIX;
    let mut counts = [[0u32; RADIX]; DIGITS];
    for &entry in entries.iter() {
        (0..DIGITS).for_each(|place| counts[place][digit(entry, place)] += 1);
    }
    for (place, counts) in counts.iter_mut().enumerate() {
        if counts[digit(entries[0], place)] as usize == entries.len() {
            continue;
        }
        counts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for &entry in entries.iter() {
            let next = &mut counts[digit(entry, place)];
            spare[*next as usize] = entry;
            *next += 1;
        }
        (entries, spare) = (spare, entries);
    }
    entries
}
