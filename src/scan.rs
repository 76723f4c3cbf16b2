//! Searching and comparing a few bytes. Requests are mostly short, and for them a call into a vectorised routine costs
//! more than the work.

use wide::u8x16;

/// Where `needle` first occurs.
#[inline(always)]
pub fn find(bytes: &[u8], needle: u8) -> Option<usize> {
    let [first, second, ..] = bytes.as_chunks().0 else {
        return bytes.iter().position(|&byte| byte == needle);
    };
    let matches = |chunk: &[u8; 16]| u8x16::from_array(*chunk).simd_eq(u8x16::splat(needle)).to_bitmask();
    match matches(first) | matches(second) << 16 {
        0 => memchr::memchr(needle, &bytes[32..]).map(|offset| 32 + offset),
        found => Some(found.trailing_zeros() as usize),
    }
}

/// Where the first byte that is no greater than a space is.
#[inline(always)]
pub fn find_space_or_control(bytes: &[u8]) -> Option<usize> {
    let mut start = 0;
    while let Some(&chunk) = bytes[start..].first_chunk() {
        let chunk = u8x16::from_array(chunk);
        match chunk.min(u8x16::splat(b' ')).simd_eq(chunk).to_bitmask() {
            0 => start += 16,
            found => return Some(start + found.trailing_zeros() as usize),
        }
    }
    bytes[start..].iter().position(|&byte| byte <= b' ').map(|offset| start + offset)
}

#[inline(always)]
pub fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            8..=16 => ends::<8>(a) == ends::<8>(b),
            4..8 => ends::<4>(a) == ends::<4>(b),
            2..4 => ends::<2>(a) == ends::<2>(b),
            1 => a[0] == b[0],
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_agree_with_the_plain_way() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let length = random.usize(..50);
            let a: Vec<u8> = (0..length).map(|_| [b' ' + 1, b'\n' ^ 0x80, b'a', 0xff][random.usize(..4)]).collect();
            let mut b = a.clone();
            for _ in 0..random.usize(..3).min(length) {
                b[random.usize(..length)] = b"\n\n \0"[random.usize(..4)];
            }
            assert_eq!(find(&b, b'\n'), b.iter().position(|&byte| byte == b'\n'), "{b:?}");
            assert_eq!(find_space_or_control(&b), b.iter().position(|&byte| byte <= b' '), "{b:?}");
            assert_eq!(are_equal(&a, &b), a == b, "{a:?} {b:?}");
        }
    }
}
