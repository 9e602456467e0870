//! The cheapest fractional cover of a demand, and what it implies that each resource is worth.
//!
//! The program has a handful of rows and is solved again for every node, thousands of times in a plan. At that size
//! a dense tableau takes a microsecond or two, where setting up a general solver would take most of the plan.

const EPSILON: f64 = 1e-9;
const MAX_PIVOTS: usize = 40;

#[derive(Default)]
pub struct Cover {
    rows: usize,
    /// The dual: a line for each column, of `rows` coefficients and its cost, and last the objective.
    tableau: Vec<f64>,
    basic: Vec<usize>,
    free: Vec<usize>,
    /// By row: what the whole of its demand is worth. They add up to the cover's cost.
    pub worth: Vec<f64>,
    /// How many nodes the cover has.
    pub nodes: f64,
}

impl Cover {
    pub fn reset(&mut self, rows: usize) {
        self.rows = rows;
        self.tableau.clear();
    }

    /// `shares` are the parts of each row's demand that one such node covers.
    pub fn add_column(&mut self, shares: impl Iterator<Item = f64>, cost: f64) {
        self.tableau.extend(shares.chain([cost]));
    }

    /// Returns the cover's cost. A row that no column covers is left out.
    pub fn solve(&mut self) -> f64 {
        let (rows, width) = (self.rows, self.rows + 1);
        let columns = self.tableau.len() / width;
        self.tableau.extend(std::iter::repeat_n(-1.0, rows).chain([0.0]));
        self.free.clear();
        self.free.extend(0..rows);
        self.basic.clear();
        self.basic.extend(rows..rows + columns);
        let objective = columns * width;
        for _ in 0..MAX_PIVOTS {
            let entering =
                (0..rows).min_by(|&a, &b| self.tableau[objective + a].total_cmp(&self.tableau[objective + b]));
            let Some(entering) = entering.filter(|&entering| self.tableau[objective + entering] < -EPSILON) else {
                break;
            };
            let mut leaving = None;
            let mut least = f64::INFINITY;
            for (index, line) in self.tableau[..objective].chunks_exact(width).enumerate() {
                if line[entering] > EPSILON && line[rows] < least * line[entering] {
                    (leaving, least) = (Some(index), line[rows] / line[entering]);
                }
            }
            match leaving {
                Some(leaving) => self.pivot(leaving, entering),
                None => self.tableau[objective + entering] = 0.0,
            }
        }
        self.worth.clear();
        self.worth.resize(rows, 0.0);
        for (line, &variable) in self.basic.iter().enumerate().filter(|(_, variable)| **variable < rows) {
            self.worth[variable] = self.tableau[line * width + rows].max(0.0);
        }
        self.nodes = (0..rows)
            .filter(|&index| self.free[index] >= rows)
            .map(|index| self.tableau[objective + index].max(0.0))
            .sum();
        self.worth.iter().sum()
    }

    fn pivot(&mut self, leaving: usize, entering: usize) {
        let width = self.rows + 1;
        let (before, rest) = self.tableau.split_at_mut(leaving * width);
        let (pivot_line, after) = rest.split_at_mut(width);
        let inverse = 1.0 / pivot_line[entering];
        pivot_line[entering] = 1.0;
        for entry in pivot_line.iter_mut() {
            *entry *= inverse;
        }
        for line in before.chunks_exact_mut(width).chain(after.chunks_exact_mut(width)) {
            let factor = std::mem::take(&mut line[entering]);
            for (entry, pivot) in line.iter_mut().zip(&*pivot_line) {
                *entry -= factor * pivot;
            }
        }
        std::mem::swap(&mut self.basic[leaving], &mut self.free[entering]);
    }
}

#[cfg(test)]
mod tests {
    use super::Cover;

    #[test]
    fn mixes_two_types_when_neither_suits_the_demand_alone() {
        let mut cover = Cover::default();
        cover.reset(3);
        for (cpu, memory, cost) in [(0.4, 0.1, 1.0), (0.1, 0.4, 2.0), (0.2, 0.2, 1.5)] {
            cover.add_column([cpu, memory, 0.0].into_iter(), cost);
        }
        assert!((cover.solve() - 6.0).abs() < 1e-6);
        assert!((cover.nodes - 4.0).abs() < 1e-6);
        assert!((cover.worth[0] - 4.0 / 3.0).abs() < 1e-6 && cover.worth[2] == 0.0);
    }
}
