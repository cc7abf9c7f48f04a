"""Generates math word problems from templates, so that the default experiment needs no dataset download.

The problems of one template form one statistical cluster.
"""

from collections.abc import Callable
from functools import cache

from cot_readout.data.builtin import counting_problems, measuring_problems, shopping_problems, working_problems
from cot_readout.data.builtin.quantities import ImplausibleQuantityError, ValueSampler, WordProblem
from cot_readout.data.items import Item
from cot_readout.hashing import create_seeded_random

type Template = Callable[[ValueSampler], WordProblem]

# Word problem generators by name. The name also seeds the generator, and labels its problems (id prefix and cluster).
# Renaming or reordering entries changes the dataset's hash, which invalidates saved runs.
TEMPLATES: dict[str, Template] = {
    "bakery_rolls": counting_problems.generate_bakery_rolls,
    "field_trip": counting_problems.generate_field_trip,
    "library_books": counting_problems.generate_library_books,
    "sticker_albums": counting_problems.generate_sticker_albums,
    "egg_cartons": counting_problems.generate_egg_cartons,
    "theater_seats": counting_problems.generate_theater_seats,
    "reading_plan": counting_problems.generate_reading_plan,
    "orchard_harvest": counting_problems.generate_orchard_harvest,
    "town_election": counting_problems.generate_town_election,
    "bus_passengers": counting_problems.generate_bus_passengers,
    "party_bags": counting_problems.generate_party_bags,
    "quiz_score": counting_problems.generate_quiz_score,
    "family_ages": counting_problems.generate_family_ages,
    "road_trip": measuring_problems.generate_road_trip,
    "running_week": measuring_problems.generate_running_week,
    "water_tank": measuring_problems.generate_water_tank,
    "garden_fence": measuring_problems.generate_garden_fence,
    "ribbon_bows": measuring_problems.generate_ribbon_bows,
    "wall_paint": measuring_problems.generate_wall_paint,
    "flour_sacks": measuring_problems.generate_flour_sacks,
    "truck_load": measuring_problems.generate_truck_load,
    "piano_practice": measuring_problems.generate_piano_practice,
    "sunflower_growth": measuring_problems.generate_sunflower_growth,
    "photo_storage": measuring_problems.generate_photo_storage,
    "fruit_punch": measuring_problems.generate_fruit_punch,
    "test_percentage": measuring_problems.generate_test_percentage,
    "school_supplies": shopping_problems.generate_school_supplies,
    "coat_sale": shopping_problems.generate_coat_sale,
    "dinner_bill": shopping_problems.generate_dinner_bill,
    "car_loan": shopping_problems.generate_car_loan,
    "museum_tickets": shopping_problems.generate_museum_tickets,
    "bike_savings": shopping_problems.generate_bike_savings,
    "gym_plans": shopping_problems.generate_gym_plans,
    "taxi_fare": shopping_problems.generate_taxi_fare,
    "bulk_coffee": shopping_problems.generate_bulk_coffee,
    "holiday_cost": shopping_problems.generate_holiday_cost,
    "fuel_cost": shopping_problems.generate_fuel_cost,
    "phone_bill": shopping_problems.generate_phone_bill,
    "market_fruit": shopping_problems.generate_market_fruit,
    "overtime_pay": working_problems.generate_overtime_pay,
    "salary_raise": working_problems.generate_salary_raise,
    "candle_stall": working_problems.generate_candle_stall,
    "sales_commission": working_problems.generate_sales_commission,
    "monthly_budget": working_problems.generate_monthly_budget,
    "bottle_factory": working_problems.generate_bottle_factory,
    "simple_interest": working_problems.generate_simple_interest,
    "club_fundraiser": working_problems.generate_club_fundraiser,
    "dog_walking": working_problems.generate_dog_walking,
    "print_shop": working_problems.generate_print_shop,
    "house_resale": working_problems.generate_house_resale,
    "newsletter_growth": working_problems.generate_newsletter_growth,
    "delivery_rounds": working_problems.generate_delivery_rounds,
}
ITEMS_PER_TEMPLATE = 40


@cache
def load_builtin_items() -> tuple[Item, ...]:
    """Return all built-in word problems. They ignore the run's seed, so an id always identifies the same problem."""
    return tuple(item for name, template in TEMPLATES.items() for item in _generate_items(name, template))


def _generate_items(name: str, template: Template) -> list[Item]:
    """Generate `ITEMS_PER_TEMPLATE` distinct word problems from `template`, resampling any with implausible values."""
    sampler = ValueSampler(create_seeded_random("builtin", name))
    items_by_question: dict[str, Item] = {}
    while len(items_by_question) < ITEMS_PER_TEMPLATE:
        try:
            problem = template(sampler)
        except ImplausibleQuantityError:
            continue
        item = Item(
            id=f"{name}-{len(items_by_question)}",
            question=problem.question,
            gold=problem.answer.canonical_text,
            cluster=name,
            reference="\n".join(problem.steps),
        )
        items_by_question.setdefault(problem.question, item)
    return list(items_by_question.values())
