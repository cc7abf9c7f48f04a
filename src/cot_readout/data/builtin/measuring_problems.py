"""Word problem templates about distance, weight, volume and time."""

from cot_readout.data.builtin.quantities import ValueSampler, WordProblem, to_count, to_measurement, to_money


def generate_road_trip(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    fast = sampler.draw_count(55, 70, 5)
    fast_hours = sampler.draw_count(2, 5)
    slow = sampler.draw_count(30, 45, 5)
    slow_hours = sampler.draw_count(2, 4)
    route = sampler.draw_count(380, 720, 10)
    highway = to_count(fast * fast_hours)
    country = to_count(slow * slow_hours)
    driven = to_count(highway + country)
    left = to_count(route - driven)
    question = (
        f"{name} sets out on a drive of {route} miles, going {fast} miles per hour for {fast_hours} hours and then "
        f"{slow} miles per hour for {slow_hours} hours. How many miles are left?"
    )
    steps = [
        f"The faster stretch covers {highway.equation} miles.",
        f"The slower stretch covers {country.equation} miles.",
        f"So far {name} has driven {driven.equation} miles.",
        f"There are {left.equation} miles left.",
    ]
    return WordProblem(question, steps, left)


def generate_running_week(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    short = sampler.draw_tenths(25, 68)
    days = sampler.draw_count(3, 5)
    long = sampler.draw_tenths(85, 180, 5)
    weekdays = to_measurement(short * days)
    total = to_measurement(weekdays + long)
    question = (
        f"{name} runs {short} kilometers on each of {days} weekdays, and {long} kilometers on Sunday. How many "
        f"kilometers does {name} run in the week?"
    )
    steps = [
        f"On weekdays {name} runs {weekdays.equation} kilometers.",
        f"With Sunday, the week comes to {total.equation} kilometers.",
    ]
    return WordProblem(question, steps, total)


def generate_water_tank(sampler: ValueSampler) -> WordProblem:
    size = sampler.draw_count(1000, 6000, 200)
    share = sampler.draw_percent(15, 70)
    rate = sampler.draw_count(20, 60, 5)
    held = to_count(size * share)
    missing = to_count(size - held)
    minutes = to_count(missing / rate)
    question = (
        f"A tank that holds {size} liters is {share} full. A pump adds {rate} liters a minute. How many minutes does "
        "it take to fill the tank?"
    )
    steps = [
        f"The tank already holds {held.equation} liters.",
        f"It needs another {missing.equation} liters.",
        f"The pump takes {minutes.equation} minutes.",
    ]
    return WordProblem(question, steps, minutes)


def generate_garden_fence(sampler: ValueSampler) -> WordProblem:
    length = sampler.draw_count(14, 40)
    width = sampler.draw_count(6, 13)
    gate = sampler.draw_count(2, 4)
    price = sampler.draw_dollars(9, 28)
    perimeter = to_count(to_count(2) * (length + width))
    fence = to_count(perimeter - gate)
    cost = to_money(fence * price)
    question = (
        f"A rectangular garden is {length} meters long and {width} meters wide. It is to be fenced all around, except "
        f"for an opening of {gate} meters. Fencing costs {price} a meter. How many dollars does the fence cost?"
    )
    steps = [
        f"The distance around the garden is {perimeter.equation} meters.",
        f"Leaving out the opening, the fence is {fence.equation} meters long.",
        f"It costs {cost.equation}.",
    ]
    return WordProblem(question, steps, cost)


def generate_ribbon_bows(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    roll_length = sampler.draw_count(15, 40, 5)
    bows = sampler.draw_count(6, 18)
    per_bow = sampler.draw_tenths(4, 16)
    used = to_measurement(bows * per_bow)
    left = to_measurement(roll_length - used)
    question = (
        f"{name} has a roll of ribbon {roll_length} meters long and ties {bows} bows, each of which takes {per_bow} "
        "meters. How many meters of ribbon remain?"
    )
    steps = [f"The bows take {used.equation} meters.", f"So {left.equation} meters remain."]
    return WordProblem(question, steps, left)


def generate_wall_paint(sampler: ValueSampler) -> WordProblem:
    walls = sampler.draw_count(4, 9)
    width = sampler.draw_count(10, 20)
    height = sampler.draw_count(8, 10)
    coats = sampler.draw_count(2, 3)
    coverage = sampler.draw_count(80, 120, 10)
    wall_area = to_count(width * height)
    area = to_count(wall_area * walls)
    painted = to_count(area * coats)
    cans = to_count(painted / coverage)
    question = (
        f"A painter must give {walls} walls {coats} coats of paint. Each wall is {width} feet wide and {height} feet "
        f"high. A can of paint covers {coverage} square feet. How many cans are needed?"
    )
    steps = [
        f"Each wall measures {wall_area.equation} square feet.",
        f"All the walls measure {area.equation} square feet.",
        f"Counting every coat, the paint must cover {painted.equation} square feet.",
        f"That takes {cans.equation} cans.",
    ]
    return WordProblem(question, steps, cans)


def generate_flour_sacks(sampler: ValueSampler) -> WordProblem:
    sacks = sampler.draw_count(3, 8)
    weight = sampler.draw_count(10, 25, 5)
    daily = sampler.draw_tenths(35, 95, 5)
    days = sampler.draw_count(4, 9)
    stock = to_count(sacks * weight)
    used = to_measurement(daily * days)
    left = to_measurement(stock - used)
    question = (
        f"A pizzeria has {sacks} sacks of flour that weigh {weight} kilograms each. It uses {daily} kilograms a day. "
        f"How many kilograms are left after {days} days?"
    )
    steps = [
        f"The pizzeria starts with {stock.equation} kilograms.",
        f"It uses {used.equation} kilograms.",
        f"That leaves {left.equation} kilograms.",
    ]
    return WordProblem(question, steps, left)


def generate_truck_load(sampler: ValueSampler) -> WordProblem:
    limit = sampler.draw_count(6000, 12000, 500)
    pallets = sampler.draw_count(5, 12)
    per_pallet = sampler.draw_count(320, 640, 20)
    drums = sampler.draw_count(4, 15)
    per_drum = sampler.draw_count(85, 190, 5)
    on_pallets = to_count(pallets * per_pallet)
    in_drums = to_count(drums * per_drum)
    load = to_count(on_pallets + in_drums)
    spare = to_count(limit - load)
    question = (
        f"A truck may carry {limit} pounds. It is loaded with {pallets} pallets of {per_pallet} pounds and {drums} "
        f"drums of {per_drum} pounds. How many more pounds can it take?"
    )
    steps = [
        f"The pallets weigh {on_pallets.equation} pounds.",
        f"The drums weigh {in_drums.equation} pounds.",
        f"The load is {load.equation} pounds.",
        f"The truck can take {spare.equation} more pounds.",
    ]
    return WordProblem(question, steps, spare)


def generate_piano_practice(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    scales = sampler.draw_count(10, 25, 5)
    pieces = sampler.draw_count(20, 60, 5)
    days = sampler.draw_count(3, 6)
    weeks = sampler.draw_count(4, 12)
    daily = to_count(scales + pieces)
    weekly = to_count(daily * days)
    total = to_count(weekly * weeks)
    hours = to_count(total / to_count(60))
    question = (
        f"At each piano practice, {name} plays scales for {scales} minutes and pieces for {pieces} minutes. {name} "
        f"practices {days} days a week. How many hours is that over {weeks} weeks?"
    )
    steps = [
        f"A practice lasts {daily.equation} minutes.",
        f"That is {weekly.equation} minutes a week.",
        f"Over the whole period it is {total.equation} minutes.",
        f"In hours, that is {hours.equation}.",
    ]
    return WordProblem(question, steps, hours)


def generate_sunflower_growth(sampler: ValueSampler) -> WordProblem:
    start = sampler.draw_count(12, 35)
    rate = sampler.draw_tenths(65, 145, 5)
    weeks = sampler.draw_count(3, 6)
    slower = sampler.draw_tenths(15, 55, 5)
    later = sampler.draw_count(2, 5)
    early = to_measurement(rate * weeks)
    late = to_measurement(slower * later)
    height = to_measurement(start + early + late)
    question = (
        f"A sunflower is {start} centimeters tall. It grows {rate} centimeters a week for {weeks} weeks, and then "
        f"{slower} centimeters a week for {later} weeks. How many centimeters tall is it then?"
    )
    steps = [
        f"At the faster pace it grows {early.equation} centimeters.",
        f"At the slower pace it grows {late.equation} centimeters.",
        f"It ends up {height.equation} centimeters tall.",
    ]
    return WordProblem(question, steps, height)


def generate_photo_storage(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    space = sampler.draw_count(4000, 16000, 2000)
    photos = sampler.draw_count(200, 900, 20)
    photo_size = sampler.draw_tenths(25, 65, 5)
    videos = sampler.draw_count(6, 24)
    video_size = sampler.draw_count(80, 260, 10)
    for_photos = to_count(photos * photo_size)
    for_videos = to_count(videos * video_size)
    free = to_count(space - for_photos - for_videos)
    question = (
        f"A memory card holds {space} megabytes. {name} saves {photos} photos of {photo_size} megabytes and {videos} "
        f"videos of {video_size} megabytes on it. How many megabytes are still free?"
    )
    steps = [
        f"The photos take {for_photos.equation} megabytes.",
        f"The videos take {for_videos.equation} megabytes.",
        f"So {free.equation} megabytes are still free.",
    ]
    return WordProblem(question, steps, free)


def generate_fruit_punch(sampler: ValueSampler) -> WordProblem:
    orange = sampler.draw_tenths(15, 55, 5)
    apple = sampler.draw_tenths(15, 45, 5)
    water = sampler.draw_count(2, 6)
    per_liter = sampler.draw_count(4, 5)
    served = sampler.draw_count(9, 30)
    punch = to_measurement(orange + apple + water)
    cups = to_count(punch * per_liter)
    left = to_count(cups - served)
    question = (
        f"A punch is mixed from {orange} liters of orange juice, {apple} liters of apple juice and {water} liters of "
        f"soda water. A liter fills {per_liter} cups. After {served} cups are served, how many more can be filled?"
    )
    steps = [
        f"The mix makes {punch.equation} liters.",
        f"That is enough for {cups.equation} cups.",
        f"So {left.equation} more cups can be filled.",
    ]
    return WordProblem(question, steps, left)


def generate_test_percentage(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    written = sampler.draw_count(30, 120, 10)
    oral = sampler.draw_count(20, 80, 10)
    missed = sampler.draw_count(3, 24)
    slips = sampler.draw_count(2, 12)
    asked = to_count(written + oral)
    right = to_count(asked - missed - slips)
    score = to_count(right / asked * to_count(100))
    question = (
        f"A language exam has {written} reading questions and {oral} listening questions. {name} gets {missed} reading "
        f"questions and {slips} listening questions wrong. What percentage of all the questions does {name} get right?"
    )
    steps = [
        f"The exam has {asked.equation} questions.",
        f"{name} gets {right.equation} of them right.",
        f"As a percentage, that is {score.equation}%.",
    ]
    return WordProblem(question, steps, score)
