//! Kubernetes quantities, read exactly and rounded up as the scheduler rounds them.

/// A larger amount is read as this, so that sums over a whole cluster cannot overflow. It is 1Pi.
pub const LARGEST: i64 = 1 << 50;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("\"{0}\" is not a quantity such as 250m, 1.5 or 512Mi")]
    Malformed(String),
    #[error("\"{0}\" is negative")]
    Negative(String),
}

const BINARY: [(&str, u32); 6] = [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// Whole units: bytes, pods or devices.
pub fn parse(text: &str) -> Result<i64, QuantityError> {
    scaled(text, 0, LARGEST)
}

/// Thousandths of a unit: millicores.
pub fn parse_millis(text: &str) -> Result<i64, QuantityError> {
    scaled(text, 3, LARGEST)
}

/// In units of `places` decimals, and at most `ceiling`.
pub(crate) fn scaled(text: &str, places: i32, ceiling: i64) -> Result<i64, QuantityError> {
    let malformed = || QuantityError::Malformed(text.into());
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(malformed());
    }
    let (shift, exponent) = if let Some(&(_, shift)) = BINARY.iter().find(|(name, _)| *name == suffix) {
        (shift, 0)
    } else if let Some(&(_, exponent)) = DECIMAL.iter().find(|(name, _)| *name == suffix) {
        (0, exponent)
    } else {
        (0, suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i32>().ok()).ok_or_else(malformed)?)
    };

    // Nineteen digits leave room for the binary shift. Any that follow can only round the result up.
    let (mut mantissa, mut exponent, mut dropped) =
        (0u128, i64::from(exponent) + i64::from(places) - fraction.len() as i64, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0')) {
        if mantissa < 10u128.pow(18) {
            mantissa = mantissa * 10 + digit;
        } else {
            exponent += 1;
            dropped |= digit > 0;
        }
    }
    let mantissa = (mantissa + u128::from(dropped)) << shift;
    if mantissa == 0 {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(QuantityError::Negative(text.into()));
    }
    let power = u32::try_from(exponent.unsigned_abs()).ok().and_then(|power| 10u128.checked_pow(power));
    let amount = match exponent {
        0.. => power.and_then(|power| mantissa.checked_mul(power)).unwrap_or(u128::MAX),
        _ => power.map_or(1, |power| mantissa.div_ceil(power)),
    };
    Ok(i64::try_from(amount).map_or(ceiling, |amount| amount.min(ceiling)))
}

pub fn format_millis(millis: i64) -> String {
    if millis % 1000 == 0 { (millis / 1000).to_string() } else { format!("{millis}m") }
}

/// Exact, in the largest binary unit that divides it.
pub fn format_bytes(bytes: i64) -> String {
    let unit = BINARY.iter().find(|(_, shift)| bytes != 0 && bytes % (1 << shift) == 0);
    unit.map_or_else(|| bytes.to_string(), |(name, shift)| format!("{}{name}", bytes >> shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_exactly() {
        let cases = [("1.5Gi", 1_610_612_736), ("129e6", 129_000_000), ("1E3", 1000), ("+2k", 2000), (".5Ki", 512)];
        for (text, amount) in cases {
            assert_eq!(parse(text), Ok(amount), "{text}");
        }
        assert_eq!(parse_millis("0.1"), Ok(100));
        assert_eq!(parse_millis("5."), Ok(5000));
        assert_eq!(parse("-0"), Ok(0));
    }

    #[test]
    fn rounds_up() {
        assert_eq!(parse("100m"), Ok(1));
        assert_eq!(parse_millis("1n"), Ok(1));
        assert_eq!(parse("1e-999"), Ok(1));
        assert_eq!(parse("1.00000000000000000000000000000000000000000001"), Ok(2));
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", ".", "Mi", "1MB", "1 Gi", "1.2.3", "1K", "1e", "--1", "١"] {
            assert_eq!(parse(text), Err(QuantityError::Malformed(text.into())));
        }
        assert_eq!(parse("-1"), Err(QuantityError::Negative("-1".into())));
    }

    #[test]
    fn saturates() {
        for text in ["2Pi", "2147483648Mi", "9999999999999999999999Ei", "1e999", "1e2147483647"] {
            assert_eq!((parse(text), parse_millis(text)), (Ok(LARGEST), Ok(LARGEST)), "{text}");
        }
    }

    #[test]
    fn reads_back_what_it_formats() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let amount = random.i64(0..1 << 20) << random.u32(0..30);
            assert_eq!(parse(&format_bytes(amount)), Ok(amount));
            assert_eq!(parse_millis(&format_millis(amount)), Ok(amount));
        }
    }
}
