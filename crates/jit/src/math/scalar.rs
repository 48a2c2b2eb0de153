//! Rare functions and rare arguments, computed one lane at a time in 64 bits.

use crate::{Lane, LaneFunction, Term};

macro_rules! real_functions {
    ($($name:ident($x:ident, $y:tt) = $value:expr;)*) => {$(
        pub(super) static $name: LaneFunction = LaneFunction {
            name: stringify!($name),
            apply: |x, y| {
                let ($x, $y) = (f64::from_bits(x), f64::from_bits(y));
                $value.to_bits()
            },
        };
    )*};
}

real_functions! {
    CBRT(x, _) = libm::cbrt(x);
    ERF(x, _) = libm::erf(x);
    ERFC(x, _) = libm::erfc(x);
    SIN(x, _) = x.sin();
    COS(x, _) = x.cos();
    TAN(x, _) = x.tan();
    REMAINDER(x, y) = x % y;
}

pub(super) static QUOTIENT: LaneFunction = LaneFunction {
    name: "QUOTIENT",
    apply: |x, y| if y == 0 { u64::MAX } else { (x as i64).wrapping_div(y as i64) as u64 },
};

pub(super) fn call<'f, 'a>(function: &'static LaneFunction, x: Term<'f, 'a>, y: Term) -> Term<'f, 'a> {
    let wide = if x.lane().is_float() { Lane::F64 } else { Lane::I64 };
    let y = y.convert(wide).vector;
    x.convert(wide).map(|b, x| b.call(function, wide, x, y)).convert(x.lane())
}
