//! Plots, as SVG.

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;

/// A series for each policy, of equal lengths, and how a value is shown.
pub struct Plot<'a> {
    pub title: &'a str,
    pub series: &'a [Vec<f64>],
    pub show: &'a dyn Fn(f64) -> String,
}

impl Plot<'_> {
    /// The distance between grid lines, which is round, and how many there are above 0.
    fn grid(&self) -> (f64, u32) {
        let most = self.series.iter().flatten().fold(1e-9, |most: f64, &value| most.max(value));
        let power = 10f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|times| times * power)
            .into_iter()
            .find(|step| step * 5.0 >= most * 0.999)
            .unwrap_or(10.0 * power);
        (step, (most * 0.999 / step).ceil() as u32)
    }

    fn y(&self) -> impl Fn(f64) -> f64 + use<> {
        let (step, lines) = self.grid();
        move |value| BOTTOM - value / (step * f64::from(lines)) * (BOTTOM - TOP)
    }

    /// `labels` each have their place along the axis, from 0 to 1.
    fn frame(&self, labels: impl Iterator<Item = (f64, String)>, marks: String) -> String {
        let ((step, lines), y) = (self.grid(), self.y());
        let grid = (0..=lines).map(|line| step * f64::from(line)).map(|value| {
            let (y, label) = (y(value), (self.show)(value));
            format!(r#"<line x1="{LEFT}" x2="{RIGHT}" y1="{y:.1}" y2="{y:.1}"/><text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 6.0, y + 4.0)
        });
        let labels = labels.map(|(place, label)| {
            format!(r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#, x(place), HEIGHT - 8.0)
        });
        let (title, axes) = (self.title, grid.chain(labels).collect::<String>());
        format!(
            "<h2>{title}</h2>\n<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">{axes}{marks}</svg>\n"
        )
    }

    /// `label` names a place along the axis.
    pub fn lines(&self, label: impl Fn(f64) -> String) -> String {
        let y = self.y();
        let lines = self.series.iter().enumerate().rev().map(|(policy, values)| {
            let point = |(at, &value): (usize, &f64)| {
                format!("{:.1},{:.1} ", x((at as f64 + 0.5) / values.len() as f64), y(value))
            };
            format!(
                r#"<polyline class="policy{policy}" points="{}"/>"#,
                values.iter().enumerate().map(point).collect::<String>()
            )
        });
        self.frame((0..=6).map(|at| f64::from(at) / 6.0).map(|place| (place, label(place))), lines.collect())
    }

    pub fn bars(&self, labels: &[String]) -> String {
        let (y, slot) = (self.y(), 1.0 / labels.len() as f64);
        let (bar, mut marks) = (slot * 0.7 / self.series.len() as f64, String::new());
        for (policy, values) in self.series.iter().enumerate() {
            for (at, &value) in values.iter().enumerate() {
                let (left, width) = (x(slot * (at as f64 + 0.15) + bar * policy as f64), x(bar) - LEFT - 1.0);
                let (top, shown) = (y(value), (self.show)(value));
                marks += &format!(
                    r#"<rect class="policy{policy}" x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{:.1}"><title>{shown}</title></rect>"#,
                    BOTTOM - top
                );
            }
        }
        self.frame(
            labels.iter().enumerate().map(|(at, label)| (slot * (at as f64 + 0.5), label.clone())),
            marks,
        )
    }
}

fn x(place: f64) -> f64 {
    LEFT + place * (RIGHT - LEFT)
}
