//! How a tile of outputs along one axis comes from fewer products than a direct sum has.

/// One multiplication: a sum of inputs times a scaled sum of taps, which is added to some outputs. Each sum is a list of
/// signs.
struct Product {
    inputs: &'static [i8],
    taps: &'static [i8],
    scale: f64,
    outputs: &'static [i8],
}

const fn product(inputs: &'static [i8], taps: &'static [i8], scale: f64, outputs: &'static [i8]) -> Product {
    Product { inputs, taps, scale, outputs }
}

/// The products for two outputs, for one, two and three taps.
const FOR_TWO_OUTPUTS: [&[Product]; 3] = [
    &[product(&[1], &[1], 1.0, &[1, 0]), product(&[0, 1], &[1], 1.0, &[0, 1])],
    &[
        product(&[1, -1], &[1], 1.0, &[1, 0]),
        product(&[0, 1], &[1, 1], 1.0, &[1, 1]),
        product(&[0, -1, 1], &[0, 1], 1.0, &[0, 1]),
    ],
    &[
        product(&[1, 0, -1], &[1], 1.0, &[1, 0]),
        product(&[0, 1, 1], &[1, 1, 1], 0.5, &[1, 1]),
        product(&[0, -1, 1], &[1, -1, 1], 0.5, &[1, -1]),
        product(&[0, -1, 0, 1], &[0, 0, 1], 1.0, &[0, 1]),
    ],
];
const FOR_ONE_OUTPUT: &[Product] = &[product(&[1], &[1], 1.0, &[1])];

/// Rows of signs.
pub(super) type Matrix = Vec<Vec<i8>>;

/// Each field has a row for each product.
#[derive(Default)]
pub(super) struct Algorithm {
    pub inputs: Matrix,
    pub taps: Matrix,
    pub scales: Vec<f64>,
    pub outputs: Matrix,
}

impl Algorithm {
    /// A longer filter is taken three taps at a time.
    pub fn new(taps: usize) -> Self {
        let mut algorithm = Self::default();
        for first in (0..taps).step_by(3) {
            for product in if taps == 1 { FOR_ONE_OUTPUT } else { FOR_TWO_OUTPUTS[(taps - first).min(3) - 1] }
            {
                let shifted = |signs: &[i8], length: usize| {
                    let mut row = vec![0; length];
                    row[first..][..signs.len()].copy_from_slice(signs);
                    row
                };
                algorithm.inputs.push(shifted(product.inputs, taps + product.outputs.len() - 1));
                algorithm.taps.push(shifted(product.taps, taps));
                algorithm.scales.push(product.scale);
                algorithm.outputs.push(product.outputs.into());
            }
        }
        algorithm
    }

    pub fn products(&self) -> usize {
        self.scales.len()
    }

    /// The outputs in one tile.
    pub fn pixels(&self) -> usize {
        self.outputs[0].len()
    }
}

pub(super) fn transposed(matrix: &Matrix) -> Matrix {
    (0..matrix[0].len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}
