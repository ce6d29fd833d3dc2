//! Giving back the pages of this executable that only start-up needed.

/// Unmaps the executable's code and constants, which the kernel maps again as they are used.
///
/// With large folios one fault maps megabytes, so start-up leaves nearly all of the file resident.
pub fn release_unused() {
    let Ok(executable) = std::env::current_exe() else { return };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for line in maps.lines().filter(|line| line.ends_with(&*executable.to_string_lossy())) {
        let fields: Vec<_> = line.split(' ').take(3).collect();
        // The other read-only mapping holds relocations, which exist only in memory.
        let ([range, "r-xp", _] | [range, "r--p", "00000000"]) = fields[..] else { continue };
        let address = |hex| usize::from_str_radix(hex, 16).ok();
        if let Some((Some(start), Some(end))) =
            range.split_once('-').map(|(start, end)| (address(start), address(end)))
        {
            // SAFETY: nothing writes to these private file mappings, so each page reads back the same.
            unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED) };
        }
    }
}
