//! Memory for arenas, constants and prepared values.

use memmap2::{Advice, MmapMut, MmapRaw};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

const HUGE_PAGE: usize = 2 << 20;

/// Page-aligned memory.
pub struct Pages {
    mapping: Option<MmapRaw>,
    alignment: usize,
    bytes: usize,
}

impl Pages {
    pub fn new(bytes: usize) -> Result<Self, Error> {
        if bytes == 0 {
            return Ok(Self { mapping: None, alignment: 1, bytes });
        }
        let alignment = if bytes >= HUGE_PAGE / 2 { HUGE_PAGE } else { 1 };
        let padded =
            bytes.checked_next_multiple_of(alignment).and_then(|bytes| bytes.checked_add(alignment - 1));
        let mapping =
            padded.and_then(|padded| MmapMut::map_anon(padded).ok()).ok_or(Error::OutOfMemory(bytes))?;
        Ok(Self { mapping: Some(mapping.into()), alignment, bytes })
    }

    /// Asks for huge pages, if this is large. The system merges in the background any pages that are in use already.
    pub fn preferably_huge(self) -> Self {
        if let Some(mapping) = self.mapping.as_ref().filter(|_| self.alignment == HUGE_PAGE) {
            // Only advice: the memory works without it.
            _ = mapping.advise(Advice::HugePage);
        }
        self
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn start(&self) -> *mut u8 {
        let start = self.mapping.as_ref().map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr);
        start.map_addr(|address| address.next_multiple_of(self.alignment))
    }
}

/// Only for pages that are no longer written.
impl Serialize for Pages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(match self.bytes {
            0 => &[],
            // SAFETY: this much is mapped, and nothing writes it.
            bytes => unsafe { std::slice::from_raw_parts(self.start(), bytes) },
        })
    }
}

impl<'de> Deserialize<'de> for Pages {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let contents = <&[u8]>::deserialize(deserializer)?;
        let pages = Self::new(contents.len()).map_err(de::Error::custom)?;
        if !contents.is_empty() {
            // SAFETY: the pages are new, and this long.
            unsafe { pages.start().copy_from_nonoverlapping(contents.as_ptr(), contents.len()) };
        }
        Ok(pages.preferably_huge())
    }
}
